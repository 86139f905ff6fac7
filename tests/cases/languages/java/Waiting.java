import java.nio.file.Files;
import java.nio.file.Path;

/** Leaves one thread blocked on a monitor, one asleep and one running. */
public class Waiting {
    static final Object held = new Object();
    static volatile long turns;

    static void block() { synchronized (held) { turns++; } }

    static void doze() { try { Thread.sleep(1_000_000); } catch (InterruptedException ignored) {} }

    static void spin() { while (true) turns++; }

    static Thread start(String name, Runnable work) {
        Thread thread = new Thread(work, name);
        thread.start();
        return thread;
    }

    public static void main(String[] arguments) throws Exception {
        synchronized (held) {
            Thread blocked = start("blocked", Waiting::block), asleep = start("asleep", Waiting::doze);
            start("spinning", Waiting::spin);
            while (blocked.getState() != Thread.State.BLOCKED || asleep.getState() != Thread.State.TIMED_WAITING || turns == 0)
                Thread.sleep(10);
            Files.createFile(Path.of("ready"));
            doze();
        }
    }
}
