package contain

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"cohort/vm/problem"
)

// Debian 12's gVisor fails a statx that has the flag AT_NO_AUTOMOUNT, which the image's
// ls and stat always pass. So programs there preload a statx that clears the flag.

const statxLibrary = "/run/cohort-statx.so"

// statxWorkaround returns the variables that programs need for statx to work.
func statxWorkaround() (env []string, err error) {
	if err := unix.Statx(unix.AT_FDCWD, "/", unix.AT_NO_AUTOMOUNT, 0, new(unix.Statx_t)); !errors.Is(err, unix.EINVAL) {
		return nil, nil
	}
	if runtime.GOARCH != "amd64" {
		return nil, problem.New("ls and stat fail on this old runsc").Hint("Install a newer one")
	}
	if err := os.WriteFile(statxLibrary, statxELF(), 0o644); err != nil {
		return nil, err
	}
	return []string{"LD_PRELOAD=" + statxLibrary}, nil
}

// library is a whole shared object for amd64, with one function.
type library struct {
	Header     elf.Header64
	Segments   [3]elf.Prog64
	Dynamic    [9]elf.Dyn64
	Symbols    [3]elf.Sym64
	Relocation elf.Rela64
	Syscall    uint64 // the address of libc's syscall, which sets errno
	Hash       [6]uint32
	Names      [16]byte
	Code       [32]byte
}

// statxELF is the library whose statx is:
//
//	return syscall(SYS_statx, dirfd, path, flags & ~AT_NO_AUTOMOUNT, mask, buf);
func statxELF() []byte {
	// The offsets of library's fields, which are their addresses too.
	const segments, dynamic, symbols, relocation, syscall, hash, names, code, end = 64, 232, 376, 448, 472, 480, 504, 520, 552
	const page, jump = 4096, (syscall - end) & 0xffff
	entry := func(tag elf.DynTag, value uint64) elf.Dyn64 { return elf.Dyn64{Tag: int64(tag), Val: value} }
	function := elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC)
	l := library{
		Header: elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_DYN), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT),
			Phoff: segments, Ehsize: segments, Phentsize: 56, Phnum: 3,
		},
		Segments: [3]elf.Prog64{
			{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W | elf.PF_X), Filesz: end, Memsz: end, Align: page},
			{Type: uint32(elf.PT_DYNAMIC), Flags: uint32(elf.PF_R | elf.PF_W), Off: dynamic, Vaddr: dynamic, Filesz: symbols - dynamic, Memsz: symbols - dynamic},
			{Type: uint32(elf.PT_GNU_STACK), Flags: uint32(elf.PF_R | elf.PF_W)},
		},
		Dynamic: [9]elf.Dyn64{
			entry(elf.DT_HASH, hash), entry(elf.DT_STRTAB, names), entry(elf.DT_STRSZ, code-names),
			entry(elf.DT_SYMTAB, symbols), entry(elf.DT_SYMENT, elf.Sym64Size),
			entry(elf.DT_RELA, relocation), entry(elf.DT_RELASZ, syscall-relocation), entry(elf.DT_RELAENT, syscall-relocation), //nolint:misspell // ELF spells it so.
		},
		Symbols:    [3]elf.Sym64{1: {Name: 1, Info: function, Shndx: 1, Value: code, Size: end - code}, 2: {Name: 7, Info: function}},
		Relocation: elf.Rela64{Off: syscall, Info: elf.R_INFO(2, uint32(elf.R_X86_64_GLOB_DAT))},
		Hash:       [6]uint32{1, 3, 1}, // one bucket for three symbols, which holds statx alone
		Code: [32]byte{
			0xf3, 0x0f, 0x1e, 0xfa, // endbr64
			0x4d, 0x89, 0xc1, // mov r9, r8
			0x49, 0x89, 0xc8, // mov r8, rcx
			0x80, 0xe6, 0xf7, // and dh, ~(AT_NO_AUTOMOUNT >> 8)
			0x89, 0xd1, // mov ecx, edx
			0x48, 0x89, 0xf2, // mov rdx, rsi
			0x48, 0x89, 0xfe, // mov rsi, rdi
			0xbf, 0x4c, 0x01, 0, 0, // mov edi, SYS_statx
			0xff, 0x25, jump & 0xff, jump >> 8, 0xff, 0xff, // jmp [Syscall]
		},
	}
	copy(l.Names[:], "\x00statx\x00syscall")
	data, _ := binary.Append(nil, binary.LittleEndian, l) // its size is fixed
	return data
}
