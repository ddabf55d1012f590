// Package schema checks the manifests against Kubernetes's own types. It is a
// module of its own, so that Weft does not depend on Kubernetes.
package schema

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	policy "k8s.io/api/policy/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// decode refuses unknown and repeated fields, and values of the wrong type.
func decode(file []byte) (objects []runtime.Object, err error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(core.AddToScheme(scheme), apps.AddToScheme(scheme), policy.AddToScheme(scheme), networking.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	for documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(file))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		object, _, err := decoder.Decode(document, nil, nil)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
}

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func TestAMisspeltFieldIsRefused(t *testing.T) {
	_, err := decode(bytes.ReplaceAll(read(t, "../edge.yaml"), []byte("readinessProbe"), []byte("readynessProbe")))
	require.ErrorContains(t, err, "readynessProbe")
}

func TestManifests(t *testing.T) {
	paths, err := filepath.Glob("../*.yaml")
	require.NoError(t, err)
	workloads := 0
	for _, path := range paths {
		objects, err := decode(read(t, path))
		require.NoError(t, err, path)
		for _, object := range objects {
			switch object := object.(type) {
			case *apps.Deployment:
				checkPod(t, object.Spec.Selector, object.Spec.Template)
				checkDrain(t, object.Spec.Template.Spec)
				workloads++
			case *apps.StatefulSet:
				checkPod(t, object.Spec.Selector, object.Spec.Template)
				workloads++
			}
		}
	}
	assert.Equal(t, 3, workloads)
}

func checkPod(t *testing.T, selector *meta.LabelSelector, pod core.PodTemplateSpec) {
	assert.Subset(t, pod.Labels, selector.MatchLabels)
	container := pod.Spec.Containers[0]
	require.NotNil(t, container.LivenessProbe, container.Name)
	require.NotNil(t, container.ReadinessProbe, container.Name)
	assert.True(t, slices.ContainsFunc(container.Ports, func(port core.ContainerPort) bool {
		return port.Name == container.ReadinessProbe.HTTPGet.Port.StrVal
	}), container.Name)
	generated, reference := strings.Fields(strings.ReplaceAll(string(read(t, "../../compose/make-env.sh")), ";", " ")), string(read(t, "../../../docs/reference.md"))
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			assert.Contains(t, generated, from.SecretKeyRef.Key)
		}
		if flag, isFlag := strings.CutPrefix(variable.Name, "WEFT_"); isFlag {
			assert.Regexp(t, "`--"+strings.ReplaceAll(strings.ToLower(flag), "_", "-")+"[ `=]", reference, "%s is no flag", variable.Name)
		}
	}
}

// checkDrain fails if Kubernetes could kill a program that is still draining.
func checkDrain(t *testing.T, pod core.PodSpec) {
	const timeToExit = 10 * time.Second
	container := pod.Containers[0]
	i := slices.IndexFunc(container.Env, func(variable core.EnvVar) bool { return variable.Name == "WEFT_DRAIN" })
	require.NotEqual(t, -1, i, container.Name)
	needed, err := time.ParseDuration(container.Env[i].Value)
	require.NoError(t, err)
	if container.Lifecycle != nil {
		needed += time.Duration(container.Lifecycle.PreStop.Sleep.Seconds) * time.Second
	}
	assert.GreaterOrEqual(t, time.Duration(*pod.TerminationGracePeriodSeconds)*time.Second, needed+timeToExit, container.Name)
}
