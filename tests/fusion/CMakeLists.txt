foreach(name attention changing_shapes exact_results families lines long_attention patterns precision products
             special_values stencils steps vectors windows)
  otc_python_test(fusion_${name} test_${name}.py)
endforeach()
