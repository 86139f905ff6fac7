int which(int n) { return n + WHICH; }
