# Quantised and optimised models.
file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  string(REPLACE test_ deployed_ name ${name})
  otc_python_test(${name} ${file})
endforeach()
