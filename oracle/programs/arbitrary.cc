#include "oracle/programs/arbitrary.h"

#include <rapidcheck.h>

#include <string>

#include "oracle/programs/generator.h"
#include "oracle/programs/render.h"
#include "oracle/programs/shrinker.h"
#include "oracle/programs/syntax_tree.h"

namespace dynamo::oracle::programs {

rc::Gen<std::string> ArbitraryProgramTest() {
  return [](rc::Random random, int size) {
    const auto shrink = [](const Program& program) { return rc::seq::fromContainer(SmallerPrograms(program)); };
    return rc::shrinkable::map(rc::shrinkable::shrinkRecur(RandomProgram(random.next(), size), shrink),
                               [](const Program& program) { return Render(program); });
  };
}

}  // namespace dynamo::oracle::programs
