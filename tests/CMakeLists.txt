pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(OTC_PYTHON "" CACHE FILEPATH "A Python with tests/requirements.txt installed; Python tests are skipped without one")

# `make test` leaves these out. The longest are first, and start first, so that no core waits at the end.
set(long_tests
    random_graphs ops_results tuning_mappings deployed_products deployed_attention tc_library tc_functions
    python_torch fusion_products fusion_families bundle_export python_carry deployed_small_types deployed_q_linear
    fusion_windows fusion_vectors python_gradients faults_failing_calls fusion_attention cli_traps fusion_lines peers_compare
    cli_bench ops_programs tc_operator_simulated fusion_long_attention bundle_gpu tc_sampling python_gpu python_host
    bundle_ranges python_serve fusion_special_values cli_decode faults_threads kernels_stages fusion_changing_shapes
    deployed_state_layers peers_workloads cli_gpu_check deployed_layers python_backend python_sizes
    limits_large_tensors tc_operator_cpu fusion_precision gpu_library_attention fusion_exact_results tuning_tuner
    deployed_weights ops_scatters faults_files ops_language_models gpu_library_models deployed_quantised_gather
    install_nvidia ops_random random_graphs_shrinking gpu_library_calls tc_models runtime_callers_simulated
    cli_bench_files import_growth plugin_library)

# otc_test_program(NAME SOURCE...): a cmocka program that sees the library's private headers.
function(otc_test_program name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE OTC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE onnxtc otc_dependencies PkgConfig::CMOCKA)
endfunction()

# otc_add_test(NAME COMMAND...): a test that keeps its kernels in the build folder. Exit status 77 is a skip.
function(otc_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77
                       ENVIRONMENT ONNX_TC_CACHE=${PROJECT_BINARY_DIR}/tests/cache)
  list(FIND long_tests ${name} position)
  if(position GREATER_EQUAL 0)
    math(EXPR cost "1000 - ${position}")
    set_tests_properties(${name} PROPERTIES LABELS long COST ${cost})
  endif()
endfunction()

# otc_unit_test(NAME SOURCE...): both of the above.
function(otc_unit_test name)
  otc_test_program(${name} ${ARGN})
  otc_add_test(${name} ${name})
endfunction()

# otc_skipped_test(NAME REASON): stands in for a test that this build cannot run, so that it is counted.
function(otc_skipped_test name reason)
  otc_add_test(${name} sh -c "echo \"skipped: $0\" && exit 77" ${reason})
endfunction()

# otc_python_test(NAME FILE): a pytest file. ONNX_TC names the program, and SIMULATE_GPU the simulator if it is built.
function(otc_python_test name file)
  if(NOT OTC_PYTHON)
    otc_skipped_test(${name} "OTC_PYTHON is not set")
    return()
  endif()
  get_filename_component(file ${file} ABSOLUTE)
  otc_add_test(${name} ${OTC_PYTHON} -m pytest ${file})
  set(environment ONNX_TC=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/onnx-tc PYTHONDONTWRITEBYTECODE=1)
  if(OTC_HAVE_CUDA)
    list(APPEND environment SIMULATE_GPU=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/simulate-gpu)
  endif()
  if(OTC_HAVE_ONEDNN)
    list(APPEND environment OTC_HAVE_ONEDNN=1)
  endif()
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT ${environment})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
