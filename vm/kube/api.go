package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // Other sign-ins are exec plugins, which need no import.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"

	"cohort/vm"
	"cohort/vm/problem"
)

// requestWait allows for admission webhooks, and for a sign-in plugin.
const requestWait = 45 * time.Second

// A kind is a type of object in a namespace.
type kind struct{ group, plural string }

var (
	pods     = kind{"", "pods"}
	claims   = kind{"", "persistentvolumeclaims"}
	events   = kind{"", "events"}
	jobs     = kind{"batch", "jobs"}
	policies = kind{"networking.k8s.io", "networkpolicies"}
)

// api makes requests in one namespace. It uses client-go's REST client, since the typed
// one registers every kind of Kubernetes when a program starts, which each command would wait for.
type api struct {
	host, namespace string
	config          *rest.Config
	client          *rest.RESTClient
	failed          func() // hears of each request that got no answer
}

// silenceClientGo keeps it from printing each stream's end. The errors that matter it also returns.
var silenceClientGo = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

// newAPI does not connect. kubeconfig is a value of KUBECONFIG.
func newAPI(host, kubeconfig string) (*api, error) {
	silenceClientGo()
	name, namespace := split(host)
	file, err := loadKubeconfig(kubeconfig)
	if err != nil {
		return nil, err
	} else if file.Contexts[name] == nil {
		return nil, noContext(name, file)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, name, &clientcmd.ConfigOverrides{}, loadingRules(kubeconfig)).ClientConfig()
	if err != nil {
		return nil, problem.New("%w", err).Hint("Check that `kubectl --context %s version` works", name)
	}
	scheme := runtime.NewScheme()
	meta.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"}) // for errors
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent, config.QPS, config.Burst, config.WarningHandler = "cohort", 50, 100, rest.NoWarnings{}
	client, err := rest.UnversionedRESTClientFor(config)
	return &api{host: host, namespace: namespace, config: config, client: client, failed: func() {}}, err
}

func (a *api) request(verb string, k kind, name ...string) *rest.Request {
	version := "/api/v1"
	if k.group != "" {
		version = "/apis/" + k.group + "/v1"
	}
	return a.client.Verb(verb).AbsPath(append([]string{version, "namespaces", a.namespace, k.plural}, name...)...)
}

// do sends body, if there is one, and reads the answer into result, if there is one.
func (a *api) do(ctx context.Context, request *rest.Request, body, result any) error {
	if body != nil {
		data, err := json.Marshal(body)
		if err != nil {
			return err
		}
		request.Body(data)
	}
	bounded, cancel := context.WithTimeout(ctx, requestWait)
	defer cancel()
	answer := request.Do(bounded)
	if err := answer.Error(); err != nil || result == nil {
		if err = a.explain(ctx, err); errors.Is(err, vm.ErrUnreachable) {
			a.failed()
		}
		return err
	}
	data, _ := answer.Raw() // It has the same error.
	return json.Unmarshal(data, result)
}

// explain tells a cluster that has refused from one that has not answered.
func (a *api) explain(ctx context.Context, err error) error {
	name, _ := split(a.host)
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case apierrors.IsUnauthorized(err):
		return problem.New("%w %s: it does not accept your credentials", vm.ErrUnreachable, a.host).Hint("Sign in again, until `kubectl --context %s get pods` works", name)
	case !answered || status.Status().Code >= http.StatusInternalServerError || apierrors.IsTooManyRequests(err):
		return problem.New("%w %s: %w", vm.ErrUnreachable, a.host, err).Hint("Check that `kubectl --context %s get pods` works", name)
	case lacksRight(err):
		return problem.New("%w", err).Hint("`cohort doctor --host %s` prints the Role that is needed", a.host)
	}
	return err
}

func (a *api) create(ctx context.Context, k kind, object, result any) error {
	return a.do(ctx, a.request(http.MethodPost, k).SetHeader("Content-Type", runtime.ContentTypeJSON), object, result)
}

// try asks whether the cluster would admit an object, and makes nothing.
func (a *api) try(ctx context.Context, k kind, object, result any) error {
	return a.do(ctx, a.request(http.MethodPost, k).SetHeader("Content-Type", runtime.ContentTypeJSON).Param("dryRun", meta.DryRunAll), object, result)
}

func (a *api) get(ctx context.Context, k kind, name string, result any) error {
	return a.do(ctx, a.request(http.MethodGet, k, name), nil, result)
}

func (a *api) list(ctx context.Context, k kind, labels string, result any) error {
	return a.do(ctx, a.request(http.MethodGet, k).Param("labelSelector", labels), nil, result)
}

// fields is a part of a JSON merge patch, in which nil deletes.
type fields = map[string]any

// patch fails if the name has come to mean another object.
func (a *api) patch(ctx context.Context, k kind, object meta.Object, metadata, spec fields, result any) error {
	metadata["uid"] = object.GetUID()
	patch := fields{"metadata": metadata}
	if spec != nil {
		patch["spec"] = spec
	}
	return a.do(ctx, a.request(http.MethodPatch, k, object.GetName()).SetHeader("Content-Type", string(types.MergePatchType)), patch, result)
}

// delete does nothing if the object has gone, or if its name has come to mean another.
func (a *api) delete(ctx context.Context, k kind, object meta.Object) error {
	options := meta.DeleteOptions{
		TypeMeta:      meta.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions: meta.NewUIDPreconditions(string(object.GetUID())), PropagationPolicy: new(meta.DeletePropagationBackground),
	}
	err := a.do(ctx, a.request(http.MethodDelete, k, object.GetName()).SetHeader("Content-Type", runtime.ContentTypeJSON), options, nil)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// exec runs a command in a pod. Unlike attach, it leaves nothing in the node's log.
func (a *api) exec(ctx context.Context, pod string, command []string, stdin io.Reader, stdout, stderr io.Writer) error {
	request := a.request(http.MethodPost, pods, pod, "exec").Param("container", containerName).Param("stdin", "true").Param("stdout", "true").Param("stderr", "true")
	for _, word := range command {
		request.Param("command", word)
	}
	websocket, err := remotecommand.NewWebSocketExecutor(a.config, http.MethodGet, request.URL().String())
	if err != nil {
		return err
	}
	spdy, err := remotecommand.NewSPDYExecutor(a.config, http.MethodPost, request.URL())
	if err != nil {
		return err
	}
	// Before 1.30 a cluster speaks only SPDY.
	either, err := remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool { return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err) })
	if err != nil {
		return fmt.Errorf("cannot exec: %w", err)
	}
	return either.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: stderr})
}
