// What today's models add to attention. Each is a switch of the build, and costs nothing when off.
#pragma once

#ifndef HAS_WINDOW  // a query sees only its latest keys: mask.cuh
#define HAS_WINDOW 0
#endif
#ifndef IS_PACKED  // sequences of any lengths lie end to end: packing.cuh
#define IS_PACKED 0
#endif
#ifndef HAS_SOFTCAP  // scores pass through tanh: scores.cuh
#define HAS_SOFTCAP 0
#endif
#ifndef HAS_SINKS  // each row has one more score, with no value: scores.cuh
#define HAS_SINKS 0
#endif
