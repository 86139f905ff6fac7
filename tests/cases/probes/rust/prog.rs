use std::hint::black_box;

trait Tool {
    fn run(&self, n: i64) -> i64;
}

struct Saw(i64);

impl Tool for Saw {
    #[inline(never)]
    fn run(&self, n: i64) -> i64 {
        black_box(self.0 + n)
    }
}

mod work {
    #[inline(never)]
    pub fn widen<T: Into<i64>>(n: T) -> i64 {
        std::hint::black_box(n.into())
    }

    #[inline(always)]
    pub fn melted(n: i64) -> i64 {
        std::hint::black_box(n) + 1
    }

    #[inline(never)]
    pub fn risky(n: i64) -> i64 {
        assert!(n != 1);
        n * 10
    }
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let sum = work::widen(black_box(1u8)) + work::widen(black_box(2i32));
    black_box(black_box(&Saw(3)).run(work::melted(sum)));
    let calls = (0..3).map(|n| std::panic::catch_unwind(|| work::risky(black_box(n))));
    println!("survived {}", calls.flatten().sum::<i64>());
}
