exports_files([
    "env.txt",
    "install.sh",
])
