// Sizes TVM's thread pool, which by default takes half of the machine's logical CPUs, whatever
// the process may use.
#ifndef TVMX_CPP_RUNTIME_THREADS_H_
#define TVMX_CPP_RUNTIME_THREADS_H_

#include <optional>

namespace tvmx::runtime {

// The physical cores that the calling thread may use.
int UsableCores();

// Makes the kernels that the calling thread runs use `threads` threads. The default is
// TVM_NUM_THREADS if that is set, and else UsableCores().
//
// TVM never grows a pool. Its limit is the usable cores or the first count asked for,
// whichever is more, or TVM's own default if stock code used the thread's pool first.
void SetThreads(std::optional<int> threads);

// Applies the default unless this thread has its count already. Compiled programs call this on
// entry, as the global `tvmx.runtime.configure_threads`.
void ConfigureThreads();

}  // namespace tvmx::runtime

#endif  // TVMX_CPP_RUNTIME_THREADS_H_
