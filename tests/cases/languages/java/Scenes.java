import java.io.File;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Set;
import java.util.function.IntConsumer;
import java.util.stream.Collectors;

/** Each scene calls mark(), which prints the stack that a tracer must see at its system call. */
public class Scenes {
    static final StackWalker WALKER = StackWalker.getInstance(Set.of(StackWalker.Option.SHOW_HIDDEN_FRAMES));
    static long sink;

    public static void mark() {
        String frames = WALKER.walk(all -> all.skip(1).map(Scenes::text).collect(Collectors.joining(" ")));
        System.out.println(frames);
        new File("mark").canRead();
    }

    static String text(StackWalker.StackFrame it) {
        String line = it.getLineNumber() < 0 ? "nil" : it.getFileName() + ":" + it.getLineNumber();
        return it.getClassName() + "." + it.getMethodName() + "@" + line;
    }

    static void leaf(int turn) {
        if (turn % 100_000 == 0) mark();
        sink += turn;
    }

    static void middle(int turn) { leaf(turn); }

    static void hot(IntConsumer step) {
        for (int turn = 0; turn < 3_000_000; turn++) step.accept(turn);
    }

    static void recursion(int depth) {
        if (depth > 0) recursion(depth - 1); else mark();
    }

    static native void throughC();

    static synchronized void größe合計𠀀() { mark(); }

    static class Shape { int sides() { return 0; } }

    static class Square extends Shape { int sides() { return 4; } }

    /** Loading Square deoptimizes this frame while it is on the stack. */
    static void deoptimized(Shape shape, int turn) throws Exception {
        sink += shape.sides();
        if (turn % 100_000 == 0) load(turn);
    }

    static void load(int turn) throws Exception {
        if (turn == 1_000_000) Class.forName("Scenes$Square").getDeclaredConstructor().newInstance();
        mark();
        mark();
    }

    /** Each class takes the memory of the last, under another name. */
    static void unloaded() throws Exception {
        String plugin = new String(Files.readAllBytes(Path.of("Plugin00.class")), "ISO-8859-1");
        for (int number = 10; number < 25; number++) {
            byte[] bytes = plugin.replace("Plugin00", "Plugin" + number).getBytes("ISO-8859-1");
            var loader = new ClassLoader() {
                Class<?> define() { return defineClass(null, bytes, 0, bytes.length); }
            };
            Runnable loaded = (Runnable) loader.define().getDeclaredConstructor().newInstance();
            loaded.run();
            Thread.sleep(30);
            loaded.run();
            loaded = null;
            loader = null;
            System.gc();
        }
    }

    public static void main(String[] arguments) throws Throwable {
        System.load(new File("libthrough.so").getAbsolutePath());
        hot(Scenes::middle);
        for (int turn = 0; turn <= 1_000_000; turn++) deoptimized(new Shape(), turn);
        unloaded();
        for (int round = 0; round < 2; round++) {
            recursion(600);
            throughC();
            größe合計𠀀();
            MethodHandles.lookup().findStatic(Scenes.class, "mark", MethodType.methodType(void.class)).invoke();
            Thread thread = new Thread(Scenes::mark);
            thread.start();
            thread.join();
            Thread.sleep(200);
        }
    }
}
