# `make install` builds the C API, and installs the libraries, sdrad.h and the pkg-config files.
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),../../target))
# Set FROM to a folder that has the libraries already, and nothing is built.
BUILT := $(or $(FROM),$(TARGET)/release)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../Cargo.toml)
SYSTEM := -lpthread -ldl -lm -lrt

# The pkg-config file $1, with the flags $2 for the linker.
define describe
printf '%s\n' 'libdir=$(abspath $(LIBDIR))' 'includedir=$(abspath $(INCLUDEDIR))' '' 'Name: $1' \
	'Description: Runs C and C++ functions in domains, and contains their crashes' \
	'Version: $(VERSION)' 'Cflags: -I$${includedir}' 'Libs: $2' 'Libs.private: $(SYSTEM)' \
	>'$(DESTDIR)$(LIBDIR)/pkgconfig/$1.pc'
endef
comma := ,

.PHONY: all install
all:
ifndef FROM
	$(CARGO) build --locked --release --package sdrad-capi --target-dir '$(TARGET)'
endif

install: all
	install -d '$(DESTDIR)$(LIBDIR)/pkgconfig' '$(DESTDIR)$(INCLUDEDIR)'
	install -m 644 include/sdrad.h '$(DESTDIR)$(INCLUDEDIR)'
	install -m 644 '$(BUILT)/libsdrad_capi.a' '$(DESTDIR)$(LIBDIR)/libsdrad.a'
	install -m 755 '$(BUILT)/libsdrad_capi.so' '$(DESTDIR)$(LIBDIR)/libsdrad.so.0'
	ln -sf libsdrad.so.0 '$(DESTDIR)$(LIBDIR)/libsdrad.so'
	@$(call describe,sdrad,-L$${libdir} -Wl$(comma)-rpath$(comma)$${libdir} -lsdrad)
	@$(call describe,sdrad-static,$${libdir}/libsdrad.a -Wl$(comma)--gc-sections $(SYSTEM))
