foreach(subject bad_input bench bench_files binding decode destinations foreign_text gpu_check hosts inputs inspect layers
                interrupt progress run saved_files test traps unsupported usage)
  otc_python_test(cli_${subject} test_${subject}.py)
endforeach()
otc_unit_test(cli_closed_streams closed_streams.c)
