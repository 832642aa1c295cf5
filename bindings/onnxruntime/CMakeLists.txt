# libonnxtc_ep.so, the execution provider that ONNX Runtime loads. It needs ONNX Runtime's headers, but not its library.
if(DEFINED ENV{XDG_DATA_HOME} AND NOT "$ENV{XDG_DATA_HOME}" STREQUAL "")
  set(data_home $ENV{XDG_DATA_HOME})
else()
  set(data_home $ENV{HOME}/.local/share)
endif()
# The header that it looks for came with plugins, in 1.23. The last path is where fetch-headers.sh puts it.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h HINTS ENV ONNXRUNTIME_INCLUDE_DIR
          PATHS ${data_home}/onnx-tc/onnxruntime PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE_DIR OR NOT TARGET onnxtc_shared)
  message(STATUS "onnx-tc: ONNX Runtime plugin OFF")
  return()
endif()
message(STATUS "onnx-tc: ONNX Runtime plugin ON")

pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_library(onnxtc_ep MODULE claims.c context_nodes.c export.c factory.c files.c partition.c provider.c support.c
                             termination.c view.c writer.c ${generated}/onnx.pb-c.c)
add_dependencies(onnxtc_ep onnxtc) # which generates the messages
set_target_properties(onnxtc_ep PROPERTIES C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(onnxtc_ep SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR} ${generated})
target_link_libraries(onnxtc_ep PRIVATE onnxtc::onnxtc PkgConfig::PROTOBUF_C)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(onnxtc_ep PRIVATE LINKER:--version-script=${exports})
set_property(TARGET onnxtc_ep PROPERTY LINK_DEPENDS ${exports})

if(OTC_INSTALL)
  install(TARGETS onnxtc_ep LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
