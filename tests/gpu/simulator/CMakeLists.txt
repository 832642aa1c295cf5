# The libcuda double, the NVRTC interposer and simulate-gpu, which is a target only if all it needs is found.
set(OTC_DOUBLES_DIR ${PROJECT_BINARY_DIR}/tests/doubles)
find_program(OTC_GXX g++)
find_library(OTC_NVRTC_LIBRARY NAMES nvrtc libnvrtc.so.13 libnvrtc.so.12 HINTS ${CUDA_INCLUDE_DIR}/..
             PATH_SUFFIXES lib64 lib)
foreach(sanitizer asan ubsan)
  execute_process(COMMAND ${OTC_GXX} -print-file-name=lib${sanitizer}.so OUTPUT_VARIABLE ${sanitizer}
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
endforeach()

function(simulator_library target name version)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${OTC_DOUBLES_DIR})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})
  # They switch stacks and write between red zones.
  target_compile_options(${target} PRIVATE -fno-sanitize=all -fno-semantic-interposition)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endfunction()

simulator_library(cuda_double cuda 1 async_copies.c context.c graph.c grid.c launch.c memory.c module.c progress.c sectors.c
                  shared_memory.c stream.c tensor_cores.c trace.c violation.c)
target_compile_definitions(cuda_double PRIVATE OTC_ASAN="${asan}" OTC_UBSAN="${ubsan}")
if(NOT OTC_NVRTC_LIBRARY OR NOT IS_ABSOLUTE "${asan}" OR NOT IS_ABSOLUTE "${ubsan}")
  return()
endif()

# The interposer has the real library's name, so it must depend on it by path. Linking against an empty library
# whose soname is that path records it, and the loader then finds there whatever the interposer does not define.
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int empty;\n")
add_library(nvrtc_path SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
set_target_properties(nvrtc_path PROPERTIES NO_SONAME ON)
target_link_options(nvrtc_path PRIVATE LINKER:-soname,${OTC_NVRTC_LIBRARY})

get_filename_component(nvrtc_folder ${OTC_NVRTC_LIBRARY} DIRECTORY)
add_executable(nvrtc_worker worker.c)
set_target_properties(nvrtc_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${OTC_DOUBLES_DIR} BUILD_RPATH ${nvrtc_folder})
target_include_directories(nvrtc_worker PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(nvrtc_worker SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
target_compile_options(nvrtc_worker PRIVATE -fno-sanitize=all)
# An RPATH comes before LD_LIBRARY_PATH, where the interposer is; a RUNPATH would come after.
target_link_options(nvrtc_worker PRIVATE -fno-sanitize=all LINKER:--disable-new-dtags)
target_link_libraries(nvrtc_worker PRIVATE ${OTC_NVRTC_LIBRARY})

file(STRINGS ${CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
string(REGEX REPLACE ".* ([0-9]+)[0-9][0-9][0-9]$" "\\1" cuda_major "${cuda_version}")
function(nvrtc_interposer target traced)
  simulator_library(${target} nvrtc ${cuda_major} descriptions.c host_compiler.c nvrtc.c processes.c)
  target_compile_definitions(${target} PRIVATE OTC_CXX="${OTC_GXX}" OTC_CUDA_DOUBLE="$<TARGET_FILE:cuda_double>"
                             OTC_BUILTINS="${CMAKE_CURRENT_SOURCE_DIR}/builtins.hpp" OTC_TRACED=${traced}
                             OTC_NVRTC_WORKER="$<TARGET_FILE:nvrtc_worker>")
  target_link_libraries(${target} PRIVATE cuda_double -Wl,--no-as-needed $<TARGET_FILE:nvrtc_path>)
  add_dependencies(${target} nvrtc_path nvrtc_worker)
  # The kernel cache's key has this library's date, so cached images go when what they were built from changes.
  set_property(TARGET ${target} PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/builtins.hpp
               ${CMAKE_CURRENT_SOURCE_DIR}/kernel.h)
endfunction()
nvrtc_interposer(nvrtc_double 0)
# Another file, so that traced kernels have their own keys in the kernel cache.
nvrtc_interposer(nvrtc_tracing_double 1)
set_target_properties(nvrtc_tracing_double PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${OTC_DOUBLES_DIR}/tracing)

simulator_library(bignums bignums 1 bignums.c)
configure_file(simulate-gpu.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/simulate-gpu @ONLY
               FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
add_custom_target(simulate_gpu DEPENDS bignums cuda_double nvrtc_double nvrtc_tracing_double)
