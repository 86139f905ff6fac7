use std::hint::black_box;

pub struct Order {
    pub quantity: u8,
    pub price: i64,
}

impl Order {
    #[inline(never)]
    pub fn describe(&self, label: &str, discount: i16) -> i32 {
        black_box((self, label, discount));
        black_box(-1)
    }
}

fn main() {
    let order = Order { quantity: 3, price: -20 };
    black_box(black_box(&order).describe(black_box("plum"), black_box(-4)));
}
