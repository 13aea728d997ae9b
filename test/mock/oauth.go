package mock

import (
	"encoding/json"
	"net/http"
)

// OAuthHost, as one of a model's further hosts, has an MCP server at /mcp that asks for a sign-in, and takes any code.
const OAuthHost = "mcp.example.com"

func serveOAuth(mux *http.ServeMux) {
	const origin = "https://" + OAuthHost
	mux.HandleFunc(OAuthHost+"/mcp", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+origin+`/.well-known/oauth-protected-resource/mcp"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	mux.Handle("GET "+OAuthHost+"/.well-known/oauth-protected-resource/mcp", fixed(object{"resource": origin + "/mcp", "authorization_servers": []string{origin}}))
	mux.Handle("GET "+OAuthHost+"/.well-known/oauth-authorization-server", fixed(object{
		"issuer": origin, "authorization_endpoint": origin + "/authorize", "token_endpoint": origin + "/token", "registration_endpoint": origin + "/register",
		"response_types_supported": []string{"code"}, "code_challenge_methods_supported": []string{"S256"}, "token_endpoint_auth_methods_supported": []string{"none"},
	}))
	mux.HandleFunc("POST "+OAuthHost+"/register", func(w http.ResponseWriter, r *http.Request) {
		client := object{}
		_ = json.NewDecoder(r.Body).Decode(&client)
		client["client_id"] = "client"
		fixed(client)(w, r)
	})
	mux.Handle("POST "+OAuthHost+"/token", fixed(object{"access_token": "made-up-mcp-token", "token_type": "Bearer", "expires_in": 3600}))
}
