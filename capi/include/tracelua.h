/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * The C interface to the tracelua engine. Link with -ltracelua.
 *
 * A tracer belongs to the thread that made it; only tracelua_stop() may be called from another.
 * Its callbacks may call nothing else of this interface on it. The engine prints nothing, installs
 * no signal handler and never exits.
 *
 * Strings that you pass are copied. Strings that a callback gets last until it returns.
 */
#ifndef TRACELUA_H
#define TRACELUA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tracelua tracelua;
typedef struct tracelua_options tracelua_options;

/* What every function that returns `int` gives, unless it says otherwise. More may be added. */
enum tracelua_status {
	TRACELUA_OK = 0,
	TRACELUA_ERROR_SCRIPT = -1,	 /* Lua refused the script, or it raised an error */
	TRACELUA_ERROR_PROBE = -2,	 /* a spec names nothing that can be probed */
	TRACELUA_ERROR_FILE = -3,	 /* a file is missing, unreadable or malformed */
	TRACELUA_ERROR_TARGET = -4,	 /* the command cannot start, or the process is gone */
	TRACELUA_ERROR_PERMISSION = -5,	 /* a privilege is missing */
	TRACELUA_ERROR_KERNEL = -6,	 /* the kernel lacks or refuses something */
	TRACELUA_ERROR_LIMIT = -7,	 /* a limit was passed */
	TRACELUA_ERROR_INTERRUPTED = -8, /* tracelua_stop() cut a script short */
	TRACELUA_ERROR_USAGE = -9,	 /* a null pointer, the wrong thread, a call from a callback */
	TRACELUA_ERROR_INTERNAL = -10,	 /* a fault in the engine; free the tracer */
};

/* The message of this thread's last failure. It lasts until the next one. */
const char *tracelua_error(void);
const char *tracelua_version(void);

/* Options */

enum tracelua_format { TRACELUA_TEXT, TRACELUA_JSON };
enum tracelua_notice { TRACELUA_WARNING, TRACELUA_ACTION_ERROR, TRACELUA_PROGRESS, TRACELUA_REMARK };

/* `text` has a zero after its `length` bytes. In JSON it is one object and a newline. */
typedef void (*tracelua_output_fn)(void *context, const char *text, size_t length);
/* Called on any thread, one call at a time. Progress ends with an empty text. */
typedef void (*tracelua_notice_fn)(void *context, int notice, const char *text);

tracelua_options *tracelua_options_new(void);
/* Only for options that were not given to tracelua_new(). */
void tracelua_options_free(tracelua_options *options);

/* The target is a command, or a process, which may be this one. Lists end with a null. */
int tracelua_options_command(tracelua_options *options, const char *const *words);
int tracelua_options_pid(tracelua_options *options, uint32_t pid);
/* Or it is every process in a cgroup v2 and below it, or in the container whose id starts so. */
int tracelua_options_cgroup(tracelua_options *options, const char *path);
int tracelua_options_container(tracelua_options *options, const char *id);
int tracelua_options_duration(tracelua_options *options, double seconds);
/* Detaches the costliest probes once probes take more than this share of the target's CPU time. */
int tracelua_options_max_overhead(tracelua_options *options, double percent);
/* The command gets the signal mask of tracelua_new()'s thread, and an ignored SIGPIPE stays so. */
int tracelua_options_inherit_signals(tracelua_options *options, int inherit);
/* The scripts' table `arg`, from index 0. */
int tracelua_options_arguments(tracelua_options *options, const char *const *words);
int tracelua_options_memory_limit(tracelua_options *options, size_t bytes);
int tracelua_options_action_time_limit(tracelua_options *options, double seconds);
/* Removes `os`, `io` and every other way to write files or open sockets. */
int tracelua_options_sandboxed(tracelua_options *options, int sandboxed);
int tracelua_options_on_output(tracelua_options *options, int format, tracelua_output_fn callback,
			       void *context);
int tracelua_options_on_notice(tracelua_options *options, tracelua_notice_fn callback,
			       void *context);

/* The command's whole environment, as a list of NAME=VALUE, and its working directory. */
int tracelua_options_command_environment(tracelua_options *options, const char *const *variables);
int tracelua_options_command_directory(tracelua_options *options, const char *directory);

/* Each of these takes the place of an environment variable, and a string has its syntax. */

/* LUA_PATH */
int tracelua_options_lua_path(tracelua_options *options, const char *path);
/* TRACELUA_LIMITS */
int tracelua_options_limits(tracelua_options *options, const char *limits);
/* DEBUGINFOD_URLS. With an empty string, no server is asked. */
int tracelua_options_debuginfod_urls(tracelua_options *options, const char *urls);
/* DEBUGINFOD_CACHE_PATH, DEBUGINFOD_TIMEOUT, DEBUGINFOD_MAXTIME and DEBUGINFOD_MAXSIZE */
int tracelua_options_debuginfod_cache(tracelua_options *options, const char *directory);
int tracelua_options_debuginfod_timeout(tracelua_options *options, double seconds);
int tracelua_options_debuginfod_max_time(tracelua_options *options, double seconds);
int tracelua_options_debuginfod_max_size(tracelua_options *options, uint64_t bytes);
/* SSL_CERT_FILE */
int tracelua_options_debuginfod_certificates(tracelua_options *options, const char *file);
/* TRACELUA_ATTACH. With an empty string, the tracer chooses. */
int tracelua_options_attach_mechanisms(tracelua_options *options, const char *mechanisms);
/* TRACELUA_USERCOPY_FIXED. If the kernel lacks that fix, a sampler can hang the machine. */
int tracelua_options_usercopy_fixed(tracelua_options *options, int is_fixed);
/* TRACELUA_VERIFIER_LOG */
int tracelua_options_verifier_log(tracelua_options *options, int is_shown);

/* With 0, the tracer leaves the process's limit on open files alone, or libbpf's logger. */
int tracelua_options_raise_descriptor_limit(tracelua_options *options, int may_raise);
int tracelua_options_capture_libbpf_log(tracelua_options *options, int may_capture);

/* A tracer's life */

/* Takes over the options, also on failure. They may be null. */
int tracelua_new(tracelua_options *options, tracelua **tracer);
/* Detaches everything. */
int tracelua_free(tracelua *tracer);

/* Runs Lua. `name` stands for it in messages. */
int tracelua_load(tracelua *tracer, const char *name, const char *source);
int tracelua_load_file(tracelua *tracer, const char *path);

/* Starts, polls until the run ends, and finishes. */
int tracelua_run(tracelua *tracer);

/* Attaches the probes, runs `on_start`, and lets a command run. */
int tracelua_start(tracelua *tracer);
/* Gives a descriptor that is readable when tracelua_poll() has work, or an error. */
int tracelua_fd(tracelua *tracer);
/* Runs what is due, waiting without end if `timeout_ms` is negative. Gives 1 once the run is over. */
int tracelua_poll(tracelua *tracer, int timeout_ms);
/* Runs the actions of all events so far. */
int tracelua_flush(tracelua *tracer);
/* Detaches, delivers pending events, runs `on_end` and outputs the results. */
int tracelua_finish(tracelua *tracer);
/* Ends the run. Safe on any thread and in a signal handler. */
void tracelua_stop(tracelua *tracer);

/* Reading */

/*
 * These give JSON, to be freed with tracelua_string_free(). An aggregation is found by its title,
 * and a global by its name. The summary, which finishes the run, has `ending`, `exit_status`,
 * `command_status`, `action_errors`, `failed_saves`, `losses` and `typed_losses`. The last has an
 * object for each line of `losses`: its `kind`, `count`, `probe` and `message`.
 */
int tracelua_aggregation(tracelua *tracer, const char *title, char **json);
int tracelua_global(tracelua *tracer, const char *name, char **json);
int tracelua_summary(tracelua *tracer, char **json);
void tracelua_string_free(char *string);

/* Extending Lua */

enum tracelua_kind {
	TRACELUA_NIL,
	TRACELUA_BOOLEAN, /* in `integer` */
	TRACELUA_INTEGER,
	TRACELUA_FLOAT,
	TRACELUA_STRING,
	TRACELUA_STRUCTURED, /* a table, stack or aggregation, as JSON in `string`; never a result */
};

typedef struct tracelua_value {
	int kind;
	int64_t integer;
	double number;
	const char *string;
	size_t length;
} tracelua_value;

/*
 * `result` starts as nil. A string in it must stay valid after the return, until the next call or
 * until the tracer's function returns. Return non-zero to raise that string as an error.
 */
typedef int (*tracelua_function)(void *context, const tracelua_value *arguments, size_t count,
				 tracelua_value *result);

/* A plain name is a global; "module.name" is a field of what require("module") gives. */
int tracelua_register_function(tracelua *tracer, const char *name, tracelua_function function,
			       void *context);
/* A module written in Lua, for require(name). */
int tracelua_register_module(tracelua *tracer, const char *name, const char *source);

#ifdef __cplusplus
}
#endif

#endif
