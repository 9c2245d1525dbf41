/* All that differs between instruction sets, for the linter. */
#include "vec/math.h"
#include "vec/move.h"
