/** Calls in a known order, through interfaces, exceptions and copies of arrays, until it is killed. */
public class Busy {
    interface Step { int take(int n); }

    static class A implements Step { public int take(int n) { return leaf(n); } }

    static class B implements Step { public int take(int n) { return copy(n); } }

    static class C implements Step { public int take(int n) { return catches(n); } }

    static final Step[] STEPS = { new A(), new B(), new C() };
    static final int[] FROM = new int[64], TO = new int[64];
    static final Error FAILURE = new Error();
    static int sink;

    static int leaf(int n) { return n * 31 + sink; }

    static int copy(int n) {
        System.arraycopy(FROM, 0, TO, 0, n & 63);
        return n;
    }

    static int fails(int n) {
        if (n % 4096 == 0) throw FAILURE;
        return n;
    }

    static int catches(int n) {
        try {
            return fails(n);
        } catch (Error error) {
            return leaf(n);
        }
    }

    static void round(int n) {
        for (Step step : STEPS) sink += step.take(n);
    }

    public static void main(String[] arguments) {
        round(0);
        System.out.println("ready");
        for (int n = 0; ; n++) round(n);
    }
}
