# gpu-check-pack takes this along to the GPU host.
if(OTC_HAVE_CUDA)
  add_executable(cudnn-device-properties cudnn_device_properties.c)
  target_include_directories(cudnn-device-properties PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(cudnn-device-properties PRIVATE onnxtc otc_dependencies)

  add_executable(onnx-tc-capture-check capture_check.c)
  target_include_directories(onnx-tc-capture-check PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(onnx-tc-capture-check PRIVATE onnxtc otc_dependencies)

  # For docs/performance.md.
  add_executable(onnx-tc-cuda-compile cuda_compile.c)
  target_include_directories(onnx-tc-cuda-compile PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(onnx-tc-cuda-compile PRIVATE onnxtc otc_dependencies)
endif()

# compare.py drives this.
add_executable(onnx-tc-latency latency.c latency_gpu.c)
target_include_directories(onnx-tc-latency PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(onnx-tc-latency PRIVATE onnxtc otc_dependencies)

add_executable(onnx-tc-changing-shapes changing_shapes.c)
target_link_libraries(onnx-tc-changing-shapes PRIVATE onnxtc)
