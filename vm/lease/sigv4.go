package lease

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"golang.org/x/sync/semaphore"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

const (
	// maxHashedBody bounds a body that must be held to be signed. S3 and the other
	// services that take large bodies are sent the hash in a header, and stream.
	maxHashedBody = 16 << 20
	// maxHeld bounds what one sandbox's bodies hold at once, beyond the first piece of each.
	maxHeld   = 128 << 20
	bodyPiece = 256 << 10
)

// parseAWSDocument reads what `aws configure export-credentials` prints, and
// returns it as KEY_ID:SECRET_KEY[:SESSION_TOKEN].
func parseAWSDocument(text string) (string, bool) {
	var doc struct{ AccessKeyID, SecretAccessKey, SessionToken string }
	if json.Unmarshal([]byte(text), &doc) != nil || doc.AccessKeyID == "" || doc.SecretAccessKey == "" {
		return "", false
	}
	return strings.TrimSuffix(doc.AccessKeyID+":"+doc.SecretAccessKey+":"+doc.SessionToken, ":"), true
}

func parseAWSKeys(secret Secret) (aws.Credentials, error) {
	id, rest, _ := strings.Cut(secret.reveal(), ":")
	key, session, _ := strings.Cut(rest, ":")
	if id == "" || key == "" {
		return aws.Credentials{}, problem.New("the secret is not a pair of AWS keys").Hint("Set it to KEY_ID:SECRET_KEY, or to what `aws configure export-credentials` prints")
	}
	return aws.Credentials{AccessKeyID: id, SecretAccessKey: key, SessionToken: session}, nil
}

var guestSignature = lazy.Compile(`^AWS4-HMAC-SHA256 Credential=\w+/\d{8}/([\w-]+)/([\w-]+)/aws4_request, ?SignedHeaders=([^, ]+),`)

// signAgain replaces the signature that the guest made with its token by a real
// one, over the same headers, region and service.
func signAgain(req *http.Request, secret Secret, room *semaphore.Weighted) error {
	keys, err := parseAWSKeys(secret)
	if err != nil {
		return err
	}
	parts := guestSignature().FindStringSubmatch(req.Header.Get("Authorization"))
	if parts == nil {
		return problem.New("the request is not signed with AWS Signature Version 4").Hint("Use an AWS SDK or the AWS CLI, with the token as the access key's ID")
	}
	region, service, signedHeaders := parts[1], parts[2], parts[3]
	hash, err := payloadHash(req, room)
	if err != nil {
		return err
	}
	signed := req.Clone(req.Context())
	signed.Header = http.Header{}
	for name := range strings.SplitSeq(signedHeaders, ";") {
		if name = http.CanonicalHeaderKey(name); req.Header[name] != nil {
			signed.Header[name] = req.Header[name]
		}
	}
	signed.Header.Del("X-Amz-Security-Token")
	req.Header.Del("X-Amz-Security-Token")
	err = v4.NewSigner().SignHTTP(req.Context(), keys, signed, hash, service, region, time.Now(), func(o *v4.SignerOptions) {
		o.DisableURIPathEscaping = strings.HasPrefix(service, "s3") // S3 signs its paths as sent
	})
	if err != nil {
		return fmt.Errorf("the request cannot be signed: %w", err)
	}
	maps.Copy(req.Header, signed.Header)
	req.Host = signed.Host // the signer drops a default port
	return nil
}

func payloadHash(req *http.Request, room *semaphore.Weighted) (string, error) {
	hash := req.Header.Get("X-Amz-Content-Sha256")
	if strings.HasPrefix(hash, "STREAMING-AWS4-") {
		return "", problem.New("the body is signed chunk by chunk, and cannot be signed again").Hint("Turn chunked payload signing off in the SDK")
	}
	if hash != "" {
		return hash, nil
	}
	body, err := bufferBody(req, room)
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:]), err
}

// bufferBody reads a request's body, and leaves it to be read again. It takes room
// until the request ends. It never waits for room: an HTTP/2 body that lies
// unread stops the others on its connection, which would have to end first.
func bufferBody(req *http.Request, room *semaphore.Weighted) ([]byte, error) {
	if req.Body == nil {
		return nil, nil
	}
	var body bytes.Buffer
	for {
		_, err := io.CopyN(&body, req.Body, bodyPiece)
		switch {
		case body.Len() > maxHashedBody:
			return nil, problem.New("the body is over %d MiB, too much to hold for signing", maxHashedBody>>20).Hint("Send its hash in X-Amz-Content-Sha256")
		case errors.Is(err, io.EOF):
			req.Body = io.NopCloser(bytes.NewReader(body.Bytes()))
			return body.Bytes(), nil
		case err != nil:
			return nil, errors.New("the request's body broke off")
		case !room.TryAcquire(bodyPiece):
			return nil, problem.New("the host already holds %d MiB of this sandbox's bodies for signing", maxHeld>>20).Hint("Send fewer at once, or their hashes in X-Amz-Content-Sha256")
		}
		context.AfterFunc(req.Context(), func() { room.Release(bodyPiece) })
	}
}
