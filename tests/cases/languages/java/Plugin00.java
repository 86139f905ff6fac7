public class Plugin00 implements Runnable {
    public void run() { Scenes.mark(); }
}
