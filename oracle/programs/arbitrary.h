// RapidCheck's view of programs.
#pragma once

#include <rapidcheck.h>

#include <string>

namespace dynamo::oracle::programs {

// The sources of tests of RandomProgram(), which shrink through SmallerPrograms().
rc::Gen<std::string> ArbitraryProgramTest();

}  // namespace dynamo::oracle::programs
