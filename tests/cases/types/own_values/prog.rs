use std::hint::black_box;

#[allow(dead_code)]
pub enum Shape {
    Dot,
    Circle(u32),
    Label { text: String, size: i16 },
}

#[inline(never)]
pub fn lists(word: &str, owned: &String, some: &[i32], all: &Vec<String>) {
    black_box((word, owned, some, all));
}

#[inline(never)]
pub fn draw(shape: &Shape, limit: Option<u32>, name: Option<&str>, last: u64) {
    black_box((shape, limit, name, last));
}

#[inline(never)]
pub fn parse(text: &str, base: u32) -> Result<u64, String> {
    u64::from_str_radix(text, base).map_err(|_| format!("bad {text}"))
}

#[inline(never)]
pub fn half(number: u64) -> Option<u64> {
    (number % 2 == 0).then_some(number / 2)
}

#[inline(never)]
pub fn low_byte(number: u64) -> Option<u8> {
    (number < 256).then_some(number as u8)
}

#[inline(never)]
pub fn narrow(number: u64) -> Result<u64, u32> {
    if number < 100 { Ok(number) } else { Err(7) }
}

#[inline(never)]
pub fn count(number: usize) -> std::io::Result<usize> {
    if number > 0 { Ok(number + 1) } else { Err(std::io::ErrorKind::Other.into()) }
}

#[inline(never)]
pub fn keep(owned: String, after: i32) -> Vec<i32> {
    vec![black_box(owned).len() as i32, after]
}

fn main() {
    let all = vec!["ann".to_owned(), "bo".to_owned()];
    let lists: fn(&str, &String, &[i32], &Vec<String>) = black_box(lists);
    lists(&"plums"[1..4], &all[0], &[7, -8, 9], &all);
    let label = Shape::Label { text: "hi".into(), size: -3 };
    let draw: fn(&Shape, Option<u32>, Option<&str>, u64) = black_box(draw);
    draw(&Shape::Dot, None, None, 1);
    draw(&Shape::Circle(5), Some(6), Some("pear"), 2);
    draw(&label, Some(0), Some(""), 3);
    for (text, number) in [("ff", 42), ("zz", 301)] {
        drop(black_box(parse(black_box(text), black_box(16))));
        black_box((half(black_box(number)), low_byte(black_box(number))));
        black_box(narrow(black_box(number)).is_ok());
    }
    drop(black_box(count(black_box(8))));
    black_box(keep(black_box("four".into()), black_box(-2)));
}
