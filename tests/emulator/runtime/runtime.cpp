// Runs one launch at a time. The parts form one translation unit so that the checks inline into the hooks.
// A further family of instructions is one more file at the end of this list, and its wrappers in include/.
#include <algorithm>
#include <cmath>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "../hopper/abi.h"
#include "../include/abi.h"

#include "fiber.h"
#include "state.h"
#include "counters.h"
#include "shared_checks.h"
#include "global_checks.h"
#include "hooks.h"
#include "scheduler.h"
#include "warp.h"
#include "copies.h"
#include "tensor_cores.h"
#include "barriers.h"
#include "tensor_maps.h"
#include "tensor_copies.h"
#include "warpgroups.h"
