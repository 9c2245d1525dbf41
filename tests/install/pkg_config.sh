# pkg_config.sh LIBDIR PROGRAM.c: builds the quickstart with pkg-config's flags, and runs it.
set -eu
command -v pkg-config >/dev/null || { echo "skipped: install pkg-config"; exit 77; }
export PKG_CONFIG_PATH="$1/pkgconfig"

# A dlpack.h of the system's would hide that the installed one is not found.
eval "cc -M \"\$2\" $(pkg-config --cflags tensieve)" | grep 'tensieve/[^ ]*dlpack\.h'

eval "cc \"\$2\" -o shared $(pkg-config --cflags --libs tensieve)"
LD_LIBRARY_PATH="$1" ./shared | grep -x -- '-2.1269 -0.1269 -inf'

eval "cc \"\$2\" -o static $(pkg-config --static --cflags --libs tensieve |
  sed 's/-ltensieve/-l:libtensieve.a/')"
./static | grep -x -- '-2.1269 -0.1269 -inf'
