# libcudnn.so.9 itself only forwards to this part, whose name does not clash with the double's.
find_library(CUDNN_GRAPH_LIBRARY libcudnn_graph.so.9 HINTS ${CUDNN_INCLUDE_DIR}/.. PATH_SUFFIXES lib lib64)
if(NOT TARGET simulate_gpu OR NOT CUDNN_GRAPH_LIBRARY)
  otc_skipped_test(gpu_libraries "this build has no simulated GPU, or no cuDNN for it")
  return()
endif()

file(STRINGS ${CUDA_INCLUDE_DIR}/cublas_api.h cublas_major REGEX "^#define CUBLAS_VER_MAJOR ")
string(REGEX MATCH "[0-9]+" cublas_major "${cublas_major}")

set(base_sources apply.c arena.c digest.c dtype.c status.c size.c size_facts.c size_values.c small_types.c tensor.c text.c)
list(TRANSFORM base_sources PREPEND ${PROJECT_SOURCE_DIR}/base/)
add_library(double_operands OBJECT operands.c ${base_sources})
target_include_directories(double_operands PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(double_operands SYSTEM PUBLIC ${PROJECT_SOURCE_DIR}/third_party ${CUDA_INCLUDE_DIR}
                           ${CUDNN_INCLUDE_DIR})
target_compile_options(double_operands PUBLIC -O3 -fvisibility=hidden)
target_link_libraries(double_operands PUBLIC cuda_double ${CMAKE_DL_LIBS} m)
set_target_properties(double_operands PROPERTIES POSITION_INDEPENDENT_CODE ON)

# library_double(TARGET NAME VERSION SOURCE...): libNAME.so.VERSION, where simulate-gpu makes the loader look.
function(library_double target name version)
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE double_operands)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/doubles)
  add_dependencies(simulate_gpu ${target})
endfunction()
library_double(cudnn_double cudnn 9 cudnn_double.c cudnn_execute.c cudnn_execute_conv.c cudnn_execute_attention.c)
library_double(cublaslt_double cublasLt ${cublas_major} cublaslt_double.c cublaslt_bugs.c)
target_compile_definitions(cudnn_double PRIVATE REAL_CUDNN_GRAPH="${CUDNN_GRAPH_LIBRARY}"
                           DEVICE_PROPERTIES="${CMAKE_CURRENT_SOURCE_DIR}/h100-device-properties.json")
target_sources(cuda_double PRIVATE driver_lookups.c)

foreach(subject calls attention faults known_bugs)
  otc_test_program(gpu_library_${subject} test_${subject}.c trial.c)
  add_dependencies(gpu_library_${subject} simulate_gpu)
  otc_add_test(gpu_library_${subject} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/simulate-gpu $<TARGET_FILE:gpu_library_${subject}>)
endforeach()
otc_python_test(gpu_library_models test_models.py)
