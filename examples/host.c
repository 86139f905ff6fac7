/*
 * A C host: traces the command in its arguments, and is called for each of its sleeps.
 *
 *   cargo build --release -p tracelua-capi
 *   cc examples/host.c -Icapi/include -Ltarget/release -ltracelua -o host
 *   sudo LD_LIBRARY_PATH=target/release ./host ./demo
 */
#include <stdio.h>
#include <tracelua.h>

static const char script[] = "uprobe('libc:usleep', function(us)\n"
			     "  print(ustack()[2].name, slept(us))\n"
			     "end)";

static int slept(void *total, const tracelua_value *arguments, size_t count, tracelua_value *result)
{
	if (count != 1 || arguments[0].kind != TRACELUA_INTEGER)
		return 1;
	result->kind = TRACELUA_INTEGER;
	result->integer = *(int64_t *)total += arguments[0].integer;
	return 0;
}

static void write_output(void *file, const char *text, size_t length)
{
	fwrite(text, 1, length, (FILE *)file);
}

int main(int argc, char **argv)
{
	tracelua_options *options = tracelua_options_new();
	tracelua *tracer;
	int64_t total = 0;
	int failed;

	(void)argc;
	tracelua_options_command(options, (const char *const *)argv + 1);
	tracelua_options_on_output(options, TRACELUA_TEXT, write_output, stdout);
	failed = tracelua_new(options, &tracer) ||
		 tracelua_register_function(tracer, "slept", slept, &total) ||
		 tracelua_load(tracer, "sleeps", script) || tracelua_run(tracer);
	if (failed)
		fprintf(stderr, "%s\n", tracelua_error());
	else
		printf("%lld us in all\n", (long long)total);
	tracelua_free(tracer);
	return failed;
}
