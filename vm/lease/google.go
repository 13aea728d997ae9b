package lease

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/jwt"
)

const (
	googleTokenURL = "https://oauth2.googleapis.com/token"
	// googleScope is the only one that Vertex AI takes for every kind of account.
	googleScope = "https://www.googleapis.com/auth/cloud-platform"
)

// googleToken returns a new access token for a file of Google's application
// default credentials. Such a token lasts an hour.
func googleToken(ctx context.Context, path string) ([]byte, error) {
	data, err := await(ctx, func() ([]byte, error) { return readStart(path) })
	if err != nil {
		return nil, err
	}
	var file struct {
		Type         string `json:"type"`
		TokenURL     string `json:"token_uri"`
		ClientID     string `json:"client_id"`
		ClientSecret string `json:"client_secret"`
		RefreshToken string `json:"refresh_token"`
		Email        string `json:"client_email"`
		KeyID        string `json:"private_key_id"`
		Key          string `json:"private_key"`
	}
	if json.Unmarshal([]byte(decoded(string(data))), &file) != nil || file.Type == "" {
		return nil, errors.New("it is not the JSON of Google's credentials") // The parser's error could quote a key.
	}
	var tokens oauth2.TokenSource
	switch address := cmp.Or(file.TokenURL, googleTokenURL); file.Type {
	case "authorized_user":
		client := oauth2.Config{ClientID: file.ClientID, ClientSecret: file.ClientSecret, Endpoint: oauth2.Endpoint{TokenURL: address, AuthStyle: oauth2.AuthStyleInParams}}
		tokens = client.TokenSource(ctx, &oauth2.Token{RefreshToken: file.RefreshToken})
	case "service_account":
		account := jwt.Config{Email: file.Email, PrivateKeyID: file.KeyID, PrivateKey: []byte(file.Key), Scopes: []string{googleScope}, TokenURL: address}
		tokens = account.TokenSource(ctx)
	default: // Federation and impersonation have many forms, which gcloud knows.
		return output(ctx, []string{"gcloud", "auth", "application-default", "print-access-token"}, "GOOGLE_APPLICATION_CREDENTIALS="+path)
	}
	token, err := await(ctx, tokens.Token)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // Its text has the whole reply, and the guest sees this one.
		return nil, fmt.Errorf("the token was refused (%.40s)", cmp.Or(refusal.ErrorCode, refusal.Response.Status))
	}
	if err != nil {
		return nil, err
	}
	return []byte(token.AccessToken), nil
}
