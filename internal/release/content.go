package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

func copyManual(root string) error {
	err := errors.Join(
		os.CopyFS(filepath.Join(root, "docs"), os.DirFS("docs")),
		os.CopyFS(filepath.Join(root, "deploy", "systemd"), os.DirFS("deploy/systemd")))
	for _, name := range []string{"README.md", "CHANGELOG.md"} {
		text, readErr := os.ReadFile(name)
		err = errors.Join(err, readErr, os.WriteFile(filepath.Join(root, name), text, 0o644))
	}
	return err
}

var licenseName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|e[dp]l-v\d+)([.-](txt|md|mit|apache|bsd))?$`)

// writeLicenses gathers the notices of the modules in the programs, as their licenses require.
func (p platform) writeLicenses(root string) error {
	listed, err := run(p.env(), "go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}", p.packages())
	if err != nil {
		return err
	}
	goRoot, err := run(nil, "go", "env", "GOROOT")
	if err != nil {
		return err
	}
	var text []byte
	for _, line := range slices.Compact(slices.Sorted(strings.SplitSeq(listed+"\nGo "+goRoot, "\n"))) {
		module, dir, _ := strings.Cut(line, " ")
		files, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, file := range files {
			if !file.IsDir() && licenseName.MatchString(file.Name()) {
				license, err := os.ReadFile(filepath.Join(dir, file.Name()))
				if err != nil {
					return err
				}
				text = fmt.Appendf(text, "==== %s: %s\n\n%s\n", module, file.Name(), license)
			}
		}
	}
	return os.WriteFile(filepath.Join(root, "THIRD-PARTY-LICENSES.txt"), text, 0o644)
}

// fixedTime, with no owners and fixed modes, makes an archive depend on its content alone.
var fixedTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func eachFile(files fs.FS, add func(name string, mode fs.FileMode, content []byte) error) error {
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		if isProgram := strings.Count(name, "/") == 1 && slices.Contains([]string{"", ".exe"}, filepath.Ext(name)); isProgram {
			return add(name, 0o755, content)
		}
		return add(name, 0o644, content)
	})
}

func packTar(files fs.FS) ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	err := eachFile(files, func(name string, mode fs.FileMode, content []byte) error {
		err := archive.WriteHeader(&tar.Header{Name: name, Mode: int64(mode), Size: int64(len(content)), ModTime: fixedTime})
		if err == nil {
			_, err = archive.Write(content)
		}
		return err
	})
	err = errors.Join(err, archive.Close(), compressor.Close())
	return packed.Bytes(), err
}

func packZip(files fs.FS) ([]byte, error) {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	err := eachFile(files, func(name string, mode fs.FileMode, content []byte) error {
		header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: fixedTime}
		header.SetMode(mode)
		file, err := archive.CreateHeader(header)
		if err == nil {
			_, err = file.Write(content)
		}
		return err
	})
	err = errors.Join(err, archive.Close())
	return packed.Bytes(), err
}
