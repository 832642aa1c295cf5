/* The command line, parsed. Its strings point into argv. */
#pragma once
#include <onnxtc.h>

enum { EXIT_USAGE = 2 };

typedef struct {
  const char **items;
  size_t count;
} string_list;

typedef struct arguments {
  bool (*command)(const struct arguments *);
  string_list paths; /* the model, or the folders to test */
  const char *definition;
  const char *weights; /* the type to quantise them to, or NULL */
  bool json;
  otc_options session;

  string_list input_folders;                /* only export takes several */
  string_list files, scalars, shapes, dims; /* each item is NAME=VALUE */
  uint64_t seed;
  int64_t unset_size; /* what a symbolic size that nothing sets is; 0 for 1 */
  bool needs_only_shapes;
  bool carries; /* each present to its past */

  string_list targets; /* likewise; the last is also the session's */
  const char *bundle_file;

  const char *output_folder, *output_format;
  bool verify;
  const char *stage;

  const char *updated_tuning_file;
  double budget; /* in seconds */
  int warmup, iterations;
  bool compare_unfused;
  int decoded_tokens; /* 0 unless it is timed as a decoder */
  const char *csv_file, *trace_file, *html_file;
} arguments;

/* Exits after --help, --version or wrong usage. `command` names the command; if NULL, argv[1] does. */
void parse_arguments(int argc, char **argv, const char *command, arguments *out);
void free_arguments(arguments *parsed);

/* Reads sizes such as "1x128" into `sizes`, unless that is NULL. Returns how many, or -1 for other text. */
int parse_shape(const char *text, int64_t *sizes);
/* Reads NAME=LOW:HIGH, and gives the length of the name; 0 for other text. */
size_t parse_range(const char *assignment, int64_t *low, int64_t *high);
/* The VALUE of NAME=VALUE, or NULL if that is about another name. */
const char *assigned_value(const char *assignment, const char *name);

bool run_command(const arguments *request);
bool test_command(const arguments *request);
bool inspect_command(const arguments *request);
bool export_command(const arguments *request);
bool tune_command(const arguments *request);
bool bench_command(const arguments *request);
