#pragma once

#include <Python.h>

#include <span>
#include <vector>

#include "bridge/python/ref.h"
#include "guards/check.h"
#include "guards/source.h"

namespace dynamo::guards {

// Stops checks from keeping alive the classes and code objects that they expect. A class leads to the code of its
// methods, which owns their guards, and the garbage collector cannot see that cycle. No value could pass such a check
// once its object is gone, so nothing is lost.
//
// What leads to such a class, as its descriptors and an enum's members do, is handed to that class to keep, where the
// collector sees it.
//
// The references stay in place but count no more. When an object dies, a stand-in class takes its place in each, and
// expired() becomes true. Destroy this before the sources and checks, and do not move them. Needs the GIL.
class WeakConstants {
 public:
  WeakConstants(std::span<Source> sources, std::span<Check> checks);
  ~WeakConstants();
  WeakConstants(const WeakConstants&) = delete;
  WeakConstants& operator=(const WeakConstants&) = delete;

  bool expired() const { return expired_; }
  void Expire() { expired_ = true; }

 private:
  // Where an object is mentioned: in `ref`, or as item `index` of a tuple that only `ref` has.
  struct Mention {
    bridge::Ref* ref = nullptr;
    Py_ssize_t index = -1;

    void Replace(PyObject* object) const;
  };
  struct Watched {
    bridge::Ref watcher;            // A weak reference.
    std::vector<Mention> mentions;  // Of the object, and of what it keeps.
  };

  static PyObject* OnDeath(PyObject* capsule, PyObject* watcher);
  // Has the class `keeper` keep `object` alive for as long as both it and this object live.
  bool Entrust(PyObject* keeper, PyObject* object);
  // Gives each of its mentions the stand-in.
  static void Forget(Watched& watched);

  std::vector<Watched> watched_;
  bridge::Ref capsule_;  // Its context is this object, or null afterwards.
  bool expired_ = false;
};

}  // namespace dynamo::guards
