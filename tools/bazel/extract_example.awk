# Prints the C++ code blocks of a Markdown file, with #line directives that point back into it.
/^```/ {
  inside = !inside && /^```(cpp|c\+\+)$/
  if (inside) {
    found = 1
    printf "#line %d \"%s\"\n", NR + 1, FILENAME
  }
  next
}
inside { print }
END {
  if (!found) {
    print FILENAME " has no C++ example" > "/dev/stderr"
    exit 1
  }
}
