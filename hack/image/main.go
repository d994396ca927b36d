// Image packs static programs into a container image archive, as the Dockerfile does, but without Docker.
//
//	image -name NAME -arch ARCH -o FILE PROGRAM...
package main

import (
	"archive/tar"
	"bytes"
	"flag"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func main() {
	imageName := flag.String("name", "", "the image's name and tag")
	arch := flag.String("arch", "amd64", "the programs' architecture")
	output := flag.String("o", "image.tar", "the archive to write")
	flag.Parse()
	log.SetFlags(0)

	tag, err := name.NewTag(*imageName)
	if err != nil {
		log.Fatalf("-name: %v", err)
	}
	image, err := build(*arch, flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	if err := tarball.WriteToFile(*output, tag, image); err != nil {
		log.Fatal(err)
	}
}

func build(arch string, programs []string) (v1.Image, error) {
	files, err := archive(programs)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: "65532:65532", Entrypoint: []string{"/manager"}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// archive puts the programs in the root directory. It records no times, so equal programs give equal images.
func archive(programs []string) ([]byte, error) {
	var files bytes.Buffer
	writer := tar.NewWriter(&files)
	for _, path := range programs {
		program, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if err := writer.WriteHeader(&tar.Header{Name: filepath.Base(path), Mode: 0o755, Size: int64(len(program))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(program); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return files.Bytes(), err
}
