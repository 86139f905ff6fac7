mod shop {
    pub struct Till {
        pub total: i64,
    }
    pub static mut TILL: Till = Till { total: 11 };
}

#[inline(never)]
#[no_mangle]
fn look() {
    std::hint::black_box(&raw const shop::TILL);
}

fn main() {
    // SAFETY: there is one thread.
    unsafe { shop::TILL.total += 1 };
    look();
}
