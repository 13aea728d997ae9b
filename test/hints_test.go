package test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"cohort/test/rig"
)

// TestHintsAreFields fails on a line break in the text of a new error, whether
// it is written there or comes from a constant of the same folder.
func TestHintsAreFields(t *testing.T) {
	t.Parallel()
	positions, folders := token.NewFileSet(), map[string][]*ast.File{}
	rig.Must(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
		folders[filepath.Dir(path)] = append(folders[filepath.Dir(path)], file)
		return err
	}))
	checked := 0
	for folder, files := range folders {
		if folder == "../vm/problem" || strings.HasPrefix(folder, "../test") {
			continue
		}
		constants := map[string]ast.Expr{}
		for spec := range nodes[*ast.ValueSpec](files) {
			if len(spec.Values) == 1 {
				constants[spec.Names[0].Name] = spec.Values[0]
			}
		}
		for call := range nodes[*ast.CallExpr](files) {
			name := types.ExprString(call.Fun)
			if !slices.Contains([]string{"errors.New", "problem.New", "misuse"}, name) && !strings.HasSuffix(name, ".Errorf") || strings.HasSuffix(name, "t.Errorf") && name != "fmt.Errorf" {
				continue
			}
			checked++
			// A file's Errorf takes a key before the format.
			if slices.ContainsFunc(call.Args[:min(2, len(call.Args))], func(arg ast.Expr) bool { return hasLineBreak(arg, constants) }) {
				t.Errorf("%s: use problem.New(…).Hint(…) or .Detail(…) in place of a line break", positions.Position(call.Pos()))
			}
		}
	}
	if checked < 100 {
		t.Errorf("only %d errors were found", checked)
	}
}

func nodes[N ast.Node](files []*ast.File) func(func(N) bool) {
	return func(yield func(N) bool) {
		for _, file := range files {
			for node := range ast.Preorder(file) {
				if node, ok := node.(N); ok && !yield(node) {
					return
				}
			}
		}
	}
}

func hasLineBreak(text ast.Expr, constants map[string]ast.Expr) bool {
	switch text := text.(type) {
	case *ast.BasicLit:
		value, _ := strconv.Unquote(text.Value)
		return strings.Contains(value, "\n")
	case *ast.BinaryExpr:
		return hasLineBreak(text.X, constants) || hasLineBreak(text.Y, constants)
	case *ast.Ident:
		return hasLineBreak(constants[text.Name], nil)
	}
	return false
}
