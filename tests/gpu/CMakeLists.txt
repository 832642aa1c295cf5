otc_unit_test(gpu_absent absent_test.c support.c)

if(OTC_HAVE_CUDA)
  add_subdirectory(simulator)
endif()
if(NOT TARGET simulate_gpu)
  otc_skipped_test(gpu_simulated "the simulated GPU needs CUDA's and cuDNN's headers, NVRTC, and g++ with its sanitizers")
  return()
endif()

set(simulate ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/simulate-gpu)
foreach(name device numbers combine faults capture_faults cluster_faults wait_faults)
  otc_test_program(gpu_${name} ${name}_test.c reports.c support.c)
  add_dependencies(gpu_${name} simulate_gpu)
  otc_add_test(gpu_${name}_simulated ${simulate} $<TARGET_FILE:gpu_${name}>)
endforeach()

otc_test_program(gpu_sectors sectors_test.c reports.c support.c)
add_dependencies(gpu_sectors simulate_gpu)
otc_add_test(gpu_sectors_simulated env OTC_SIMULATED_SECTORS=sectors.jsonl ${simulate} $<TARGET_FILE:gpu_sectors>)
otc_python_test(gpu_kernel_report test_kernel_report.py)

otc_unit_test(gpu_ptx ptx_test.c support.c)
target_link_libraries(gpu_ptx PRIVATE ${OTC_NVRTC_LIBRARY})

# Simulated images must never be found in the kernel cache by a real GPU, or the reverse.
otc_add_test(gpu_cache_keys_differ sh -ec [[
  real=$("$1" --identity)
  simulated=$("$0" "$1" --identity)
  traced=$(OTC_SIMULATED_SECTORS=unused "$0" "$1" --identity)
  test "$real" != "$simulated"
  test "$simulated" != "$traced"
]] ${simulate} $<TARGET_FILE:gpu_device>)
