set(programs ${PROJECT_BINARY_DIR}/tests/bin)

# faults_test(SUBJECT): test_SUBJECT.py, which is told where the programs of this folder are.
function(faults_test subject)
  otc_python_test(faults_${subject} test_${subject}.py)
  set_property(TEST faults_${subject} APPEND PROPERTY ENVIRONMENT TEST_PROGRAMS=${programs})
endfunction()

otc_test_program(faults_threads threads.c workload.c)
faults_test(threads)
if(OTC_SANITIZE_THREADS)
  return() # the rest needs AddressSanitizer's allocator, or a preloaded library
endif()

add_library(failing_disk MODULE failing_disk.c)
set_target_properties(failing_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${programs})
target_link_libraries(failing_disk PRIVATE ${CMAKE_DL_LIBS})
faults_test(files)

include(CheckLinkerFlag)
check_linker_flag(C -fsanitize=address OTC_LINKS_ASAN)
if(NOT OTC_LINKS_ASAN)
  otc_skipped_test(faults_memory "AddressSanitizer's library, which counts the memory in use, is missing")
  return()
endif()
otc_test_program(faults_repeat repeat.c census.c workload.c)
otc_test_program(faults_sweep sweep.c census.c failing_gpu.c failing_memory.c injection.c workload.c)
target_link_options(faults_repeat PRIVATE -fsanitize=address)
target_link_options(faults_sweep PRIVATE -fsanitize=address
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=mmap,--wrap=dlsym)
faults_test(failing_calls)
faults_test(long_use)
