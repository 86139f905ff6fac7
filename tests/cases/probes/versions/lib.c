__attribute__((symver("convert@OLD"))) int convert_old(int n) { return n + 1000; }
__attribute__((symver("convert@@NEW"))) int convert_new(int n) { return n * 3; }
