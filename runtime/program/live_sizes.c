/* Lets one plan, and so one CUDA graph, serve a cache at every length up to its capacity. Grids and memory
 * are for that capacity, and each run uploads the sizes that the kernels read. */
#include "runtime/program/plan.h"

int64_t otc_capacity_for(int64_t length, int64_t bytes_of_each) {
  enum { FIRST_CAPACITY = 512, FIRST_BYTES = 4 << 20 };
  int64_t capacity = 1;
  while (capacity < length || (capacity < FIRST_CAPACITY && 2 * capacity * bytes_of_each <= FIRST_BYTES))
    capacity *= 2;
  return capacity;
}

static int64_t spare_positions(const otc_plan *plan, const otc_program_update *update) {
  const otc_tensor *present = &plan->outputs.at[update->carry.output].tensor;
  int64_t length = present->shape.dims[update->axis];
  return otc_capacity_for(length, (int64_t)otc_tensor_bytes(present) / length) - length;
}

/* Raises the symbol that the past's length follows from, and with it those that are defined by that. */
static void grow(const otc_plan *plan, const otc_program_update *update) {
  otc_sizes *sizes = &plan->program->segment.sizes;
  otc_size length =
      otc_size_resolved(plan->program->segment.inputs.at[update->carry.input].shape.dims[update->axis]);
  int64_t spare = spare_positions(plan, update), before = otc_size_value(length);
  for (int i = 0; i < sizes->symbols.count && otc_size_value(length) == before; i++) {
    if (sizes->symbols.at[i].value != plan->symbol_values[i]) continue;
    otc_set_symbol(sizes, i, plan->symbol_values[i] + spare);
    if (otc_size_value(length) != before + spare) otc_set_symbol(sizes, i, plan->symbol_values[i]);
  }
  for (int i = 0; i < sizes->symbols.count; i++)
    otc_set_symbol(sizes, i, otc_size_value(otc_size_resolved(sizes->symbols.at[i].size)));
}

static void reserve_for_present_values(otc_plan *plan) {
  const otc_program *program = plan->program;
  otc_live_sizes *live = plan->live;
  for (int i = 0; i < program->segment.sizes.symbols.count; i++)
    live->symbol_values[i] = program->segment.sizes.symbols.at[i].value;
  for (int id = 0; id < program->buffers.count; id++)
    live->room[id] = (size_t)otc_size_value(program->buffers.at[id].bytes);
  for (int i = 0; i < plan->outputs.count; i++)
    plan->outputs.at[i].room = live->room[program->outputs.at[i].buffer];
  for (otc_plan_step *step = plan->steps.at; step < OTC_END(plan->steps); step++)
    if (step->code->reads_sizes) step->launch.blocks = otc_size_value(step->code->blocks);
}

void otc_reserve_for_growth(otc_plan *plan) {
  const otc_program *program = plan->program;
  otc_live_sizes *live = plan->live = OTC_NEW(&plan->arena, otc_live_sizes, 1);
  live->symbol_values = OTC_NEW(&plan->arena, int64_t, program->segment.sizes.symbols.count);
  live->room = OTC_NEW(&plan->arena, size_t, program->buffers.count);
  for (int i = 0; i < program->steps.count; i++)
    if (program->steps.at[i].reads_sizes)
      live->table_bytes += (size_t)(1 + program->steps.at[i].sizes.count) * sizeof(int64_t);
  live->table = otc_arena_alloc(&plan->arena, live->table_bytes);
  for (const otc_program_update *update = program->updates.at; update < OTC_END(program->updates); update++)
    grow(plan, update);
  reserve_for_present_values(plan);
  otc_restore_symbols(plan);
  if (otc_rebind_plan(plan)) return;
  /* Something shrinks as the cache grows. */
  reserve_for_present_values(plan);
  otc_rebind_plan(plan);
}

static bool suits_step(const otc_plan_step *step, int position) {
  const otc_program_step *code = step->code;
  if (code->reads_sizes) return otc_size_value(code->blocks) <= step->launch.blocks;
  if (!code->call) return otc_size_value(code->blocks) == step->launch.blocks && !code->sizes.count;
  if (code->first_alike != position) return true;
  otc_call present = otc_call_value(code->call);
  return otc_digest_equal(otc_call_digest(&present), otc_call_digest(step->call));
}

bool otc_rebind_plan(otc_plan *plan) {
  const otc_program *program = plan->program;
  otc_live_sizes *live = plan->live;
  for (int id = 0; id < program->buffers.count; id++)
    if ((size_t)otc_size_value(program->buffers.at[id].bytes) > live->room[id]) return false;
  for (int i = 0; i < plan->steps.count; i++)
    if (!suits_step(&plan->steps.at[i], i)) return false;
  for (int i = 0; i < program->segment.sizes.symbols.count; i++)
    plan->symbol_values[i] = program->segment.sizes.symbols.at[i].value;
  for (int i = 0; i < plan->outputs.count; i++) {
    otc_tensor *tensor = &plan->outputs.at[i].tensor;
    otc_shape shape = otc_shape_value(&program->outputs.at[i].shape);
    *tensor = otc_tensor_dense(tensor->dtype, &shape, tensor->data);
  }
  int64_t *next = live->table;
  for (otc_plan_step *step = plan->steps.at; step < OTC_END(plan->steps); step++) {
    step->info.bytes = otc_size_value(step->code->info.bytes);
    if (!step->code->reads_sizes) continue;
    step->info.bytes_touched = otc_size_value(step->code->traffic);
    *next++ = otc_size_value(step->code->blocks);
    step->sizes = next;
    for (int i = 0; i < step->code->sizes.count; i++) *next++ = otc_size_value(step->code->sizes.at[i]);
  }
  live->is_uploaded = false;
  return true;
}

otc_status otc_upload_live_sizes(otc_plan *plan) {
  otc_live_sizes *live = plan->live;
  otc_device *device = plan->engine->device;
  if (!live || live->is_uploaded) return OTC_OK;
  if (!live->device_table) OTC_TRY(otc_plan_alloc(plan, live->table_bytes, &live->device_table));
  OTC_TRY(device->ops->upload(device, live->device_table, live->table, live->table_bytes));
  live->is_uploaded = true;
  return OTC_OK;
}
