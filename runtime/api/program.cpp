#include "tilecast/program.h"

#include "runtime/api/kernels.h"
#include "runtime/gemm/programs.h"
#include "runtime/ops/program.h"
#include "runtime/pack/loaded.h"
#include "runtime/tensor/handle_table.h"

using namespace tilecast::runtime;
namespace codegen = tilecast::codegen;

namespace {

constinit HandleTable<HandleKind::program, tilecast_program, std::shared_ptr<const Program>>
    programs;

const Program* program_or_null(tilecast_program handle) {
  return handle == nullptr ? nullptr : programs.find(handle, "program").get();
}

}  // namespace

tilecast_status tilecast_program_create(const char* text, size_t size, tilecast_program* program) {
  return guard(__func__, [&] {
    tilecast_program& handle = required(program, "program");
    auto loaded = std::make_shared<const Program>(
        read_sections({array_of(text, size, "text").data(), size}, obtain_program));
    programs.create({&handle, 1});
    programs.find(handle, "program") = std::move(loaded);
  });
}

tilecast_status tilecast_program_destroy(tilecast_program program) {
  return guard(__func__, [&] { programs.destroy({&program, 1}, "program"); });
}

tilecast_status tilecast_program_written_views(tilecast_program program, uint8_t* written,
                                               size_t capacity, size_t* count) {
  return guard(__func__, [&] {
    size_t& found = required(count, "count");
    if (capacity != 0) required(written, "written");
    const auto& views = programs.find(program, "program")->tensors;
    found = views.size();
    for (size_t i = 0; i < capacity && i < views.size(); ++i) written[i] = views[i].written ? 1 : 0;
  });
}

tilecast_status tilecast_program_launch(tilecast_program program, int64_t rows, int64_t width,
                                        const tilecast_tensor* tensors, size_t tensor_count,
                                        const double* scalars, size_t scalar_count,
                                        tilecast_stream stream) {
  return guard(__func__, [&] {
    launch_program(programs.find(program, "program"), {rows, width},
                   array_of(tensors, tensor_count, "tensors"),
                   array_of(scalars, scalar_count, "scalars"), stream);
  });
}

tilecast_status tilecast_config_set_epilogue(tilecast_config config, tilecast_program program,
                                             const tilecast_tensor* tensors, size_t tensor_count,
                                             const double* scalars, size_t scalar_count) {
  return guard(__func__, [&] {
    set_epilogue(configs.find(config, "config"), program_or_null(program),
                 array_of(tensors, tensor_count, "tensors"),
                 array_of(scalars, scalar_count, "scalars"));
  });
}

tilecast_status tilecast_config_set_decoder(tilecast_config config, tilecast_program program) {
  return guard(__func__,
               [&] { set_decoder(configs.find(config, "config"), program_or_null(program)); });
}

tilecast_status tilecast_program_emit(tilecast_program program, const char* fields,
                                      tilecast_stage stage, char** bytes, size_t* size) {
  return guard(__func__, [&] {
    emit_kernel(codegen::parse_program_spec(*programs.find(program, "program")->only("emitting"),
                                            &required(fields, "fields")),
                stage, bytes, size);
  });
}
