otc_unit_test(import_models test_models.c files.c)
otc_unit_test(import_files test_files.c files.c)
otc_unit_test(import_tensors test_tensors.c files.c)

otc_test_program(convert_tensor convert_tensor.c)
otc_python_test(import_numpy test_numpy.py)
set_property(TEST import_numpy APPEND PROPERTY ENVIRONMENT CONVERT_TENSOR=$<TARGET_FILE:convert_tensor>)
otc_python_test(import_large_files test_large_files.py)
otc_python_test(import_growth test_growth.py)
