/* Compiles C kernels into shared objects by running the compiler that CC names. */
#include "kernels/compiler.h"

#include "base/leftovers.h"
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_QUOTED_OUTPUT = 4000 };
#define WORK_FOLDER "onnx-tc-compiling-"

/* Contraction is off because a value that is recomputed must round alike each time: were `x * scale - max`
 * fused, a row of mask values would be left with a huge rounding error instead of 0. */
static const char *const code_flags[] = {
    "-O3",
#ifdef __x86_64__
    "-mprefer-vector-width=512",
#endif
    "-fopenmp-simd",
    "-fno-fast-math", /* whatever CC holds: the prelude depends on each rounding */
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",
    "-Werror=implicit-function-declaration",
    "-fPIC",
    "-pipe",
};

typedef struct {
  otc_compiler base;
  otc_arena arena;
  OTC_LIST(const char *) command; /* CC's words, then the flags */
} c_compiler;

/* Files in memory that stand in for the compiler's standard streams. Unlike pipes they cannot fill up. */
typedef struct {
  int input, output;
} streams;

/* The data gets a NUL after it. */
static otc_status read_all(int file, otc_image *out) {
  struct stat info;
  if (fstat(file, &info)) return otc_fail("cannot read the C compiler's output: %s", strerror(errno));
  size_t size = (size_t)info.st_size;
  char *data = calloc(size + 1, 1);
  if (!data || pread(file, data, size, 0) != (ssize_t)size) {
    free(data);
    return otc_fail("cannot read the %zu bytes of the C compiler's output", size);
  }
  *out = (otc_image){data, size};
  return OTC_OK;
}

static otc_status spawn_and_wait(const char *const *argv, streams files, int *ending) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, files.input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, files.output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, files.output, STDERR_FILENO);
  pid_t child;
  int error = posix_spawnp(&child, argv[0], &actions, NULL, (char *const *)argv, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error)
    return otc_fail("cannot run the C compiler '%s': %s (install one, or name it in CC)", argv[0],
                    strerror(error));
  while (waitpid(child, ending, 0) < 0)
    if (errno != EINTR) return otc_fail("cannot wait for the C compiler '%s': %s", argv[0], strerror(errno));
  return OTC_OK;
}

static otc_status converse(const char *const *argv, streams files, const char *source, otc_image *printed) {
  size_t size = strlen(source);
  if (files.input < 0 || files.output < 0 || pwrite(files.input, source, size, 0) != (ssize_t)size)
    return otc_fail("cannot hand a source to the C compiler: %s", strerror(errno));
  int ending = 0;
  OTC_TRY(spawn_and_wait(argv, files, &ending));
  OTC_TRY(read_all(files.output, printed));
  if (WIFSIGNALED(ending))
    return otc_fail("the C compiler '%s' was killed by signal %d", argv[0], WTERMSIG(ending));
  if (WEXITSTATUS(ending))
    return otc_fail("the C compiler '%s' failed with status %d:\n%.*s", argv[0], WEXITSTATUS(ending),
                    MAX_QUOTED_OUTPUT, (const char *)printed->data);
  return OTC_OK;
}

/* Runs the command, followed by `more`, on `source`. The caller frees `printed`, after a failure too. */
static otc_status run(const c_compiler *compiler, const char *const *more, size_t more_count,
                      const char *source, otc_image *printed) {
  size_t count = (size_t)compiler->command.count;
  otc_arena scratch = {0};
  const char **argv = OTC_NEW(&scratch, const char *, count + more_count + 1);
  memcpy(argv, compiler->command.at, count * sizeof *argv);
  memcpy(argv + count, more, more_count * sizeof *argv);
  streams files = {memfd_create("source", MFD_CLOEXEC), memfd_create("output", MFD_CLOEXEC)};
  otc_status status = converse(argv, files, source, printed);
  close(files.input);
  close(files.output);
  otc_arena_release(&scratch);
  return status;
}

static otc_status compile_to(const c_compiler *compiler, const char *source, const char *path,
                             otc_image *out) {
  const char *const more[] = {"-shared", "-o", path, "-x", "c", "-", "-lm"};
  otc_image printed = {0};
  otc_status status = run(compiler, more, OTC_COUNT(more), source, &printed);
  free(printed.data);
  OTC_TRY(status);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return otc_fail("the C compiler '%s' wrote no shared object", compiler->command.at[0]);
  status = read_all(file, out);
  close(file);
  return status;
}

/* Linkers replace their output file, so it needs a private folder rather than a private name. */
static otc_status compile(const otc_compiler *base, const char *source, otc_image *out) {
  const char *temporary = getenv("TMPDIR");
  if (!temporary || !*temporary) temporary = P_tmpdir;
  /* Once is enough, and the folder may be a large one. */
  static atomic_flag has_tidied = ATOMIC_FLAG_INIT;
  if (!atomic_flag_test_and_set(&has_tidied)) otc_remove_leftovers(temporary, WORK_FOLDER "??????");
  otc_arena scratch = {0};
  char *folder = otc_arena_printf(&scratch, "%s/" WORK_FOLDER "XXXXXX", temporary);
  otc_status status;
  if (mkdtemp(folder)) {
    const char *path = otc_arena_printf(&scratch, "%s/kernels.so", folder);
    status = compile_to((const c_compiler *)base, source, path, out);
    unlink(path);
    rmdir(folder);
  } else {
    status = otc_fail("cannot make a folder in '%s' for the C compiler: %s", temporary, strerror(errno));
  }
  otc_arena_release(&scratch);
  return status;
}

static void destroy(otc_compiler *base) {
  otc_arena_release(&((c_compiler *)base)->arena);
  free(base);
}

/* CC is split at white space. No shell reads it. */
static void choose_command(c_compiler *compiler, const char *level) {
  const char *named = getenv("CC");
  char *rest = otc_arena_printf(&compiler->arena, "%s", named ? named : "");
  for (const char *word; (word = strsep(&rest, " \t\n"));)
    if (*word) OTC_PUSH(&compiler->arena, compiler->command, word);
  if (!compiler->command.count) OTC_PUSH(&compiler->arena, compiler->command, "cc");
  OTC_PUSH(&compiler->arena, compiler->command, otc_arena_printf(&compiler->arena, "-march=%s", level));
  for (size_t i = 0; i < OTC_COUNT(code_flags); i++)
    OTC_PUSH(&compiler->arena, compiler->command, code_flags[i]);
}

/* The predefined macros name the compiler's version and every extension that -march=native turned on. */
static otc_status identify(c_compiler *compiler) {
  const char *const more[] = {"-E", "-dM", "-x", "c", "-"};
  otc_image macros = {0};
  otc_status status = run(compiler, more, OTC_COUNT(more), "", &macros);
  otc_digest identity = otc_digest_bytes((otc_digest){0}, macros.data, macros.size);
  /* GCC would jam the loop around a simd loop into it, and then not vectorise it: a sum of looked-up rows
   * took eight times as long. Clang lacks both the pass and the flag. */
  if (macros.data && !strstr(macros.data, "__clang__"))
    OTC_PUSH(&compiler->arena, compiler->command, "-fno-loop-unroll-and-jam");
  free(macros.data);
  for (int i = 0; i < compiler->command.count; i++)
    identity = otc_digest_text(identity, compiler->command.at[i]);
  compiler->base.identity = identity;
  return status;
}

otc_status otc_c_compiler_create(otc_compiler **out) { return otc_c_compiler_for_level("native", out); }

otc_status otc_c_compiler_for_level(const char *level, otc_compiler **out) {
  c_compiler *compiler = calloc(1, sizeof *compiler);
  if (!compiler) return otc_fail("out of memory");
  compiler->base = (otc_compiler){.compile = compile, .destroy = destroy};
  choose_command(compiler, level);
  otc_status status = identify(compiler);
  if (status)
    destroy(&compiler->base);
  else
    *out = &compiler->base;
  return status;
}
