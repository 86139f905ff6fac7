#[no_mangle]
#[inline(never)]
fn target() {
    std::hint::black_box(());
}

mod shop {
    #[inline(always)]
    fn add() {
        super::target();
    }

    #[inline(never)]
    pub fn total() {
        add();
        std::hint::black_box(1);
    }
}

fn main() {
    shop::total();
    std::hint::black_box(2);
}
