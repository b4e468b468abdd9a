// Hands a RapidCheck value to the campaign driver, which runs and shrinks it from Python. Needs the GIL.
#pragma once

#include <Python.h>
#include <rapidcheck.h>

#include <string>

namespace dynamo::oracle {

// A new object with the attribute `text`, whose method `smaller()` gives an iterator over such objects. Null, with an
// exception set, on failure. A C++ exception of the generator, now or in a later step, becomes a RuntimeError.
PyObject* NewCase(rc::Shrinkable<std::string> value);

}  // namespace dynamo::oracle
