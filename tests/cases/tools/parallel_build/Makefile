objects = $(addsuffix .o,$(addprefix part,1 2 3 4 5 6 7 8))

parts.a: $(objects)
	ar rcs $@ $^

$(objects): %.o: part.c
	cc -pipe -c -DNAME=$* $< -o $@
