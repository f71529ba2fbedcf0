// The GPU back end as plain C++, so that its logic is tested on machines without a GPU.
#include "vacancy/gpu/backend.cu"
