// The device functions that emitted code calls.
#pragma once

#include <string>
#include <string_view>

namespace dynamo::codegen::cuda {

// The definitions of those that `code` uses. They include no header, since parsing one would take longer than compiling
// the kernel.
std::string HelpersFor(std::string_view code);

}  // namespace dynamo::codegen::cuda
