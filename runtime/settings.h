// The process's settings: those of `cdynamo.config` that the compiler itself reads. Needs the GIL.
#pragma once

#include <Python.h>

#include <string>
#include <string_view>

#include "tracer/trace_settings.h"

namespace dynamo::runtime {

struct Settings {
  int recompile_limit = 8;                // On the entries of one site that serve the same module.
  int accumulated_recompile_limit = 256;  // On all compilations of one site.
  bool fail_on_recompile_limit_hit = false;
  bool error_on_recompile = false;
  bool suppress_errors = false;  // A failure of a backend or of the compiler is a warning, and the frame runs eagerly.
  bool disable = false;
  bool verbose = false;  // Errors show the compiler's stack too.
  bool cprofile = false;
  bool replay_record_enabled = false;
  bool optimize_ddp = true;
  bool verify_cuda = true;
  std::string debug_function;  // If not empty, only functions of this name are compiled.
  tracer::TraceSettings tracing;
};

Settings& CurrentSettings();

// Sets the field that has this name in `cdynamo.config`. Returns false, with an exception set, if there is none or if
// `value` does not fit it.
bool SetSetting(Settings& settings, std::string_view name, PyObject* value);

}  // namespace dynamo::runtime
