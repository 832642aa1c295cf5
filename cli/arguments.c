#include "arguments.h"

#include "report.h"
#include <argp.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Above the characters, so that argp gives no option a short form. */
enum {
  KEY_DEVICE = 256,
  KEY_PRECISION,
  KEY_WEIGHTS,
  KEY_THREADS,
  KEY_NO_FUSE,
  KEY_NO_CUDA_GRAPHS,
  KEY_STRICT_NAN,
  KEY_FINITE_MATH,
  KEY_SYMBOLIC,
  KEY_CARRY,
  KEY_MAPPING,
  KEY_TUNING,
  KEY_BUDGET,
  KEY_JSON,
  KEY_DEF,
  KEY_INPUT,
  KEY_INPUTS,
  KEY_SET,
  KEY_SHAPE,
  KEY_DIM,
  KEY_SEED,
  KEY_OUTPUT_DIR,
  KEY_OUTPUT_FORMAT,
  KEY_VERIFY,
  KEY_STAGE,
  KEY_TARGET,
  KEY_WARMUP,
  KEY_ITERATIONS,
  KEY_COMPARE_UNFUSED,
  KEY_DECODE,
  KEY_CSV,
  KEY_TRACE,
  KEY_HTML,
};

enum { DEFAULT_WARMUP = 5, DEFAULT_ITERATIONS = 20, MAX_RUNS = 1000000, DEFAULT_BUDGET = 60 };

#define PRECISIONS "fp32|tf32|fp16|bf16"
#define STAGES "graph|guards|passes|fusion|tc|schedule|source"
#define LEVELS "x86-64|x86-64-v2|x86-64-v3|x86-64-v4|armv8-a"
#define FORMATS "npy|pb"

/* ---- Values ---- */

/* Reads the digits at `*text` and moves past them. */
static bool read_number(const char **text, uint64_t limit, uint64_t *out) {
  if (!isdigit((unsigned char)**text)) return false;
  char *end;
  errno = 0;
  *out = strtoull(*text, &end, 10);
  *text = end;
  return errno == 0 && *out <= limit;
}

int parse_shape(const char *text, int64_t *sizes) {
  int rank = 0;
  for (uint64_t size; *text; rank++) {
    if ((rank > 0 && *text++ != 'x') || !read_number(&text, INT64_MAX, &size)) return -1;
    if (sizes) sizes[rank] = (int64_t)size;
  }
  return rank;
}

static bool is_numbered(const char *text, const char *prefix) {
  size_t length = strlen(prefix);
  return strncmp(text, prefix, length) == 0 && parse_shape(text + length, NULL) == 1;
}

static bool is_one_of(const char *text, const char *choices) {
  for (size_t length; *choices; choices += length + (choices[length] == '|')) {
    length = strcspn(choices, "|");
    if (strlen(text) == length && strncmp(text, choices, length) == 0) return true;
  }
  return false;
}

/* Returns `value`, or exits saying what the option takes. */
static const char *require(bool valid, struct argp_state *state, const char *option, const char *form,
                           const char *value) {
  if (!valid) argp_error(state, "%s takes %s, not '%s'", option, form, value);
  return value;
}

static const char *choice(struct argp_state *state, const char *option, const char *choices,
                          const char *value) {
  return require(is_one_of(value, choices), state, option, choices, value);
}

static uint64_t number(struct argp_state *state, const char *option, uint64_t least, uint64_t most,
                       const char *value) {
  uint64_t result = 0;
  const char *rest = value;
  if (!read_number(&rest, most, &result) || *rest || result < least)
    argp_error(state, "%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", option, least, most,
               value);
  return result;
}

static double seconds(struct argp_state *state, const char *option, const char *value) {
  char *end;
  double result = strtod(value, &end);
  require(!*end && result > 0 && result <= INT32_MAX, state, option, "a positive number of seconds", value);
  return result;
}

const char *assigned_value(const char *assignment, const char *name) {
  size_t length = strlen(name);
  return strncmp(assignment, name, length) == 0 && assignment[length] == '=' ? assignment + length + 1 : NULL;
}

/* How many sizes follow the last '=', or -1. */
static int assigned_rank(const char *assignment) {
  const char *equals = strrchr(assignment, '=');
  return equals ? parse_shape(equals + 1, NULL) : -1;
}

static void add(string_list *list, const struct argp_state *state, const char *item) {
  if (!list->items) list->items = allocate(state->argc, sizeof *list->items);
  list->items[list->count++] = item;
}

/* ---- Options that commands share ---- */

static const struct argp_option session_options[] = {
    {"device", KEY_DEVICE, "DEVICE", 0,
     "auto (the default: a usable GPU, else the CPU), cuda or cuda:N (never falls back), cpu, or ref (the "
     "slow reference interpreter)"},
    {"precision", KEY_PRECISION, "TYPE", 0,
     "Allow lower precision than the model's own: fp32 (the default), tf32, fp16 or bf16"},
    {"weights", KEY_WEIGHTS, "TYPE", 0,
     "Quantise the float weights of matmuls to int8 or int4, and report the size saved and how far the "
     "outputs moved"},
    {"threads", KEY_THREADS, "N", 0, "CPU threads (default: one per core)"},
    {"no-fuse", KEY_NO_FUSE, NULL, 0, "No step spans two ONNX nodes; constants and shapes still fold"},
    {"no-cuda-graphs", KEY_NO_CUDA_GRAPHS, NULL, 0, "On a GPU, launch each step by itself in every run"},
    {"symbolic", KEY_SYMBOLIC, NULL, 0, "Compile for a range of sizes, as the library and `test` do"},
    {"carry", KEY_CARRY, NULL, 0, "Feed each present output to its past input of the next run, in place"},
    {"finite-math", KEY_FINITE_MATH, NULL, 0, "Allow library epilogues that turn a NaN into a number"},
    {"strict-nan", KEY_STRICT_NAN, NULL, 0,
     "Keep every NaN (the default), also in a bundle with --finite-math"},
    {"mapping", KEY_MAPPING, "OPTIONS", 0,
     "Kernels' options, as JSON or a file of it, or a preset: naive, single_thread, pointwise, mlp, conv or "
     "group_conv"},
    {"tuning", KEY_TUNING, "FILE", 0, "Tuned options, which tune writes (its default: tuning.json)"},
    {"json", KEY_JSON, NULL, 0, "Print one JSON document in place of the text", -1},
    {0}};

static error_t parse_session_option(int key, char *value, struct argp_state *state) {
  arguments *out = state->input;
  switch (key) {
  case KEY_DEVICE:
    out->session.device = require(is_one_of(value, "auto|cuda|cpu|ref") || is_numbered(value, "cuda:"), state,
                                  "--device", "auto|cuda[:N]|cpu|ref", value);
    break;
  case KEY_PRECISION: out->session.precision = choice(state, "--precision", PRECISIONS, value); break;
  case KEY_WEIGHTS: out->weights = choice(state, "--weights", "int8|int4", value); break;
  case KEY_THREADS: out->session.threads = (int)number(state, "--threads", 1, 1024, value); break;
  case KEY_NO_FUSE: out->session.no_fuse = true; break;
  case KEY_NO_CUDA_GRAPHS: out->session.no_cuda_graphs = true; break;
  case KEY_STRICT_NAN: out->session.strict_nan = true; break;
  case KEY_CARRY: out->carries = true; break;
  case KEY_SYMBOLIC:
    out->session.fixed_sizes = false;
    out->unset_size = 8; /* 1 would be compiled as a number */
    break;
  case KEY_FINITE_MATH: out->session.finite_math = true; break;
  case KEY_MAPPING: out->session.mapping = require(*value, state, "--mapping", "options", value); break;
  case KEY_TUNING: out->session.tuning = require(*value, state, "--tuning", "a file", value); break;
  case KEY_JSON: out->json = true; break;
  default: return ARGP_ERR_UNKNOWN;
  }
  return 0;
}

static const struct argp_option input_options[] = {
    {"def", KEY_DEF, "NAME", 0, "The definition to use, of a .tc file that holds several"},
    {"input", KEY_INPUT, "NAME=FILE", 0, "A .npy or .pb file for one input"},
    {"inputs", KEY_INPUTS, "DIR", 0,
     "Every input_*.pb and input_*.npy in DIR, or the arrays of a .npz file, bound by name; numbered files "
     "in order"},
    {"set", KEY_SET, "NAME=VALUE", 0, "The value of a scalar input"},
    {"shape", KEY_SHAPE, "NAME=1x128", 0, "The shape of an input that gets random values"},
    {"dim", KEY_DIM, "NAME=SIZE", 0,
     "A symbolic size, such as batch=8 (default: 1). export also takes a range, such as sequence=1:512"},
    {"seed", KEY_SEED, "N", 0, "The seed of random inputs and operators (default: 0)"},
    {0}};

size_t parse_range(const char *assignment, int64_t *low, int64_t *high) {
  const char *equals = strrchr(assignment, '='), *colon = equals ? strchr(equals, ':') : NULL;
  if (!colon) return 0;
  char *first = formatted("%.*s", (int)(colon - equals - 1), equals + 1);
  bool is_range = parse_shape(first, NULL) == 1 && parse_shape(colon + 1, NULL) == 1 &&
                  parse_shape(first, low) && parse_shape(colon + 1, high);
  free(first);
  return is_range ? (size_t)(equals - assignment) : 0;
}

static const char *checked_dim(struct argp_state *state, const char *value) {
  bool exports = ((arguments *)state->input)->command == export_command;
  int64_t low, high;
  if (!parse_range(value, &low, &high))
    return require(assigned_rank(value) == 1, state, "--dim",
                   exports ? "NAME=SIZE or NAME=LOW:HIGH" : "NAME=SIZE", value);
  if (!exports) argp_error(state, "--dim takes a range only in export; give one size, not '%s'", value);
  return require(low <= high, state, "--dim", "a range with its lower end first", value);
}

static error_t parse_input_option(int key, char *value, struct argp_state *state) {
  arguments *out = state->input;
  switch (key) {
  case KEY_DEF: out->definition = value; break;
  case KEY_INPUT:
    add(&out->files, state, require(strchr(value, '='), state, "--input", "NAME=FILE", value));
    break;
  case KEY_SET:
    add(&out->scalars, state, require(strchr(value, '='), state, "--set", "NAME=VALUE", value));
    break;
  case KEY_SHAPE:
    add(&out->shapes, state,
        require(assigned_rank(value) >= 0, state, "--shape", "NAME=SIZExSIZE...", value));
    break;
  case KEY_DIM: add(&out->dims, state, checked_dim(state, value)); break;
  case KEY_INPUTS:
    if (out->input_folders.count && out->command != export_command)
      argp_error(state, "--inputs is given twice");
    add(&out->input_folders, state, value);
    break;
  case KEY_SEED: out->seed = out->session.seed = number(state, "--seed", 0, UINT64_MAX, value); break;
  default: return ARGP_ERR_UNKNOWN;
  }
  return 0;
}

static const struct argp session_parser = {session_options, parse_session_option};
static const struct argp input_parser = {input_options, parse_input_option};
static const struct argp_child for_folders[] = {{&session_parser, 0, "Device and numbers:", 2}, {0}};
static const struct argp_child for_a_model[] = {
    {&session_parser, 0, "Device and numbers:", 2},
    {&input_parser, 0, "Inputs (one that is not given gets its default, or else random values):", 1},
    {0}};

/* ---- The commands ---- */

static const struct argp_option run_options[] = {
    {"output-dir", KEY_OUTPUT_DIR, "DIR", 0, "Write output_0.npy, ... in the model's order"},
    {"output-format", KEY_OUTPUT_FORMAT, FORMATS, 0, "pb writes TensorProto files, which also hold bfloat16"},
    {"verify", KEY_VERIFY, NULL, 0,
     "Compare with the ref device, and name the first ONNX tensor that diverges"},
    {0}};

static const struct argp_option inspect_options[] = {
    {"stage", KEY_STAGE, "STAGE", 0,
     "Print only this stage: graph, guards, passes, fusion, tc, schedule or source"},
    {"target", KEY_TARGET, "TARGET", 0, "Plan for sm_80, sm_90, ... or cpu; needs no such device"},
    {0}};

static const struct argp_option bench_options[] = {
    {"warmup", KEY_WARMUP, "N", 0, "Untimed runs first (default: 5)"},
    {"iterations", KEY_ITERATIONS, "N", 0, "Timed runs (default: 20)"},
    {"decode", KEY_DECODE, "N", 0, "Time a prompt and then N tokens, with the cache carried"},
    {"compare-unfused", KEY_COMPARE_UNFUSED, NULL, 0,
     "Also time the model with --no-fuse, and show what each step gained"},
    {"csv", KEY_CSV, "FILE", 0, "Write a row for each step"},
    {"trace", KEY_TRACE, "FILE", 0, "Write a Chrome trace of the median run"},
    {"html", KEY_HTML, "FILE", 0,
     "Write one page with a time breakdown, a roofline plot and each step's code"},
    {0}};

static const struct argp_option export_options[] = {
    {"output", 'o', "FILE", 0, "The bundle to write"},
    {"target", KEY_TARGET, "TARGET", 0,
     "sm_80, sm_90, ..., x86-64-v2, x86-64-v3, x86-64-v4, or cpu for this machine's level. It may repeat, "
     "and needs no such device (default: the device)"},
    {0}};

static const struct argp_option tune_options[] = {
    {"budget", KEY_BUDGET, "SECONDS", 0, "The most time to search for (default: 60)"}, {0}};

static void check_complete(const arguments *parsed, struct argp_state *state) {
  bool takes_folders = parsed->command == test_command;
  if (parsed->paths.count == 0)
    argp_error(state, "no %s is given", takes_folders ? "test directory" : "model");
  if (parsed->paths.count > 1 && !takes_folders)
    argp_error(state, "it takes one model, but '%s' follows the first", parsed->paths.items[1]);
  if (parsed->session.device && parsed->session.target)
    argp_error(state, "give --device or --target, not both");
  if (parsed->command == export_command && !parsed->bundle_file) argp_error(state, "no -o FILE is given");
  if (parsed->output_format && !parsed->output_folder)
    argp_error(state, "--output-format needs --output-dir");
  if (parsed->decoded_tokens &&
      (parsed->compare_unfused || parsed->csv_file || parsed->trace_file || parsed->html_file))
    argp_error(state,
               "--decode times no single steps, so it takes no --compare-unfused, --csv, --trace or --html");
  if (parsed->compare_unfused && parsed->session.no_fuse)
    argp_error(state, "give --compare-unfused or --no-fuse, not both");
}

static error_t parse_command_option(int key, char *value, struct argp_state *state) {
  arguments *out = state->input;
  switch (key) {
  case ARGP_KEY_INIT:
    state->child_inputs[0] = out;
    out->session.fixed_sizes = out->command != test_command; /* the others run one set of shapes */
    if (out->command != test_command) state->child_inputs[1] = out;
    break;
  case ARGP_KEY_ARG: add(&out->paths, state, value); break;
  case ARGP_KEY_END: check_complete(out, state); break;
  case KEY_OUTPUT_DIR: out->output_folder = require(*value, state, "--output-dir", "a folder", value); break;
  case KEY_OUTPUT_FORMAT: out->output_format = choice(state, "--output-format", FORMATS, value); break;
  case KEY_VERIFY: out->verify = true; break;
  case KEY_STAGE: out->stage = choice(state, "--stage", STAGES, value); break;
  case KEY_WARMUP: out->warmup = (int)number(state, "--warmup", 0, MAX_RUNS, value); break;
  case KEY_ITERATIONS: out->iterations = (int)number(state, "--iterations", 1, MAX_RUNS, value); break;
  case KEY_DECODE: out->decoded_tokens = (int)number(state, "--decode", 1, MAX_RUNS, value); break;
  case KEY_COMPARE_UNFUSED: out->compare_unfused = true; break;
  case KEY_CSV: out->csv_file = require(*value, state, "--csv", "a file", value); break;
  case KEY_TRACE: out->trace_file = require(*value, state, "--trace", "a file", value); break;
  case KEY_HTML: out->html_file = require(*value, state, "--html", "a file", value); break;
  case KEY_BUDGET: out->budget = seconds(state, "--budget", value); break;
  case 'o': out->bundle_file = require(*value, state, "-o", "a file", value); break;
  case KEY_TARGET:
    out->session.target = require(is_one_of(value, "cpu|" LEVELS) || is_numbered(value, "sm_"), state,
                                  "--target", "sm_80|sm_90|...|cpu|" LEVELS, value);
    add(&out->targets, state, value);
    break;
  default: return ARGP_ERR_UNKNOWN;
  }
  return 0;
}

#define EPILOGUE                                                                                             \
  "Exit status: 0 success; 1 a failed comparison, or a model or input that is refused; 2 wrong usage.\n"     \
  "ONNX_TC_CACHE names the kernel cache's folder, CC the compiler of CPU kernels, and ONNX_TC_NVIDIA the "   \
  "folder that onnx-tc-setup-nvidia fills."

typedef struct {
  const char *name;
  bool (*function)(const arguments *);
  struct argp parser;
} command_entry;

static const command_entry commands[] = {
    {"run",
     run_command,
     {run_options, parse_command_option, "MODEL",
      "Run an ONNX model, and print a summary of each output.\v" EPILOGUE, for_a_model}},
    {"test",
     test_command,
     {NULL, parse_command_option, "DIR...",
      "Run ONNX test directories (model.onnx and test_data_set_*/), or folders of them. The tolerance comes "
      "from a directory's data.json, else it is rtol 1e-3 and atol 1e-7.\v" EPILOGUE,
      for_folders}},
    {"inspect",
     inspect_command,
     {inspect_options, parse_command_option, "MODEL",
      "Show a model's inputs, outputs and unsupported nodes, and its plan.\v" EPILOGUE, for_a_model}},
    {"bench",
     bench_command,
     {bench_options, parse_command_option, "MODEL", "Time an ONNX model, whole and step by step.\v" EPILOGUE,
      for_a_model}},
    {"export",
     export_command,
     {export_options, parse_command_option, "MODEL -o FILE.otc",
      "Write a bundle, which runs the given shapes with no compiler. To give several sets of shapes, repeat "
      "an "
      "input option: its nth value belongs to the nth set, and a single value to all.\v" EPILOGUE,
      for_a_model}},
    {"tune",
     tune_command,
     {tune_options, parse_command_option, "MODEL",
      "Search the options of the kernels that take the most time, and merge the winners into a tuning file. "
      "Ctrl-C "
      "keeps the best so far.\v" EPILOGUE,
      for_a_model}},
};

static const command_entry *find_command(const char *name) {
  for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
    if (strcmp(commands[i].name, name) == 0) return &commands[i];
  return NULL;
}

/* Sees only command lines that do not begin with a command. */
static error_t parse_without_command(int key, char *value, struct argp_state *state) {
  if (key == ARGP_KEY_ARG)
    argp_error(state,
               "'%s' is not a command; the first argument is run, test, inspect, bench, export or tune",
               value);
  if (key == ARGP_KEY_NO_ARGS)
    argp_error(state, "no command is given; the commands are run, test, inspect, bench, export and tune");
  return ARGP_ERR_UNKNOWN;
}

static const struct argp program_parser = {
    NULL, parse_without_command, "COMMAND [ARGUMENT...]",
    "Compile ONNX models into fused kernels, and run them on a GPU or the CPU.\n\n"
    "  run MODEL       Run a model, and print a summary of each output\n"
    "  test DIR...     Run ONNX test directories, and compare the outputs\n"
    "  inspect MODEL   Show inputs, outputs, unsupported nodes and the plan\n"
    "  bench MODEL     Time a model, whole and step by step\n"
    "  export MODEL    Write a bundle that starts at once, with no compiler\n"
    "  tune MODEL      Search the options of its kernels"
    "\v'onnx-tc COMMAND --help' lists a command's options.\n" EPILOGUE};

static void print_version(FILE *stream, struct argp_state *state) {
  (void)state;
  fprintf(stream, "onnx-tc %s\n", otc_version());
}

void parse_arguments(int argc, char **argv, const char *command, arguments *out) {
  static char title[32]; /* argp takes the name for its messages from argv[0] */
  argp_err_exit_status = EXIT_USAGE;
  argp_program_version_hook = print_version;
  const command_entry *entry = find_command(command ? command : argc > 1 ? argv[1] : "");
  if (!entry) {
    argp_parse(&program_parser, argc, argv, ARGP_IN_ORDER, NULL, NULL);
    exit(EXIT_USAGE);
  }
  if (!command) {
    snprintf(title, sizeof title, "onnx-tc %s", entry->name);
    argc--;
    *++argv = title;
  }
  *out = (arguments){.command = entry->function,
                     .session = OTC_OPTIONS_INIT,
                     .budget = DEFAULT_BUDGET,
                     .warmup = DEFAULT_WARMUP,
                     .iterations = DEFAULT_ITERATIONS};
  if (argp_parse(&entry->parser, argc, argv, 0, NULL, out) != 0) exit(EXIT_USAGE);
}

void free_arguments(arguments *parsed) {
  free(parsed->paths.items);
  free(parsed->input_folders.items);
  free(parsed->targets.items);
  free(parsed->files.items);
  free(parsed->scalars.items);
  free(parsed->shapes.items);
  free(parsed->dims.items);
}
