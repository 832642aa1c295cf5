foreach(subject bad_input bench bench_files foreign_text gpu_check inputs inspect layers progress run saved_files test traps usage)
  otc_python_test(cli_${subject} test_${subject}.py)
endforeach()
