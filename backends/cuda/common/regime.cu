#include "common/regime.cuh"

void note_regime(const char *, bool) {}
void note_regime_if(const char *, cudaStream_t, const void *, bool) {}
