package mock

import "net/http"

// CopilotHosts are the further names that Copilot CLI needs a model to answer to.
var CopilotHosts = []string{"api.github.com", "api.individual.githubcopilot.com"}

// serveCopilot takes any token for that of someone with a plan of their own.
func serveCopilot(mux *http.ServeMux) {
	mux.Handle("GET api.github.com/copilot_internal/user", fixed(object{
		"login": "someone", "copilot_plan": "individual", "chat_enabled": true, "cli_enabled": true, "is_mcp_enabled": true, "access_type_sku": "monthly_subscriber",
		"endpoints": object{"api": "https://api.individual.githubcopilot.com", "telemetry": "https://telemetry.individual.githubcopilot.com"},
	}))
	mux.Handle("GET /models", fixed(object{"object": "list", "data": []object{{
		"id": "gpt-5-mini", "name": "GPT-5 mini", "object": "model", "vendor": "OpenAI", "version": "1",
		"model_picker_enabled": true, "is_chat_default": true, "policy": object{"state": "enabled"}, "supported_endpoints": []string{"/chat/completions"},
		"capabilities": object{
			"family": "gpt-5-mini", "type": "chat", "tokenizer": "o200k_base",
			"supports": object{"tool_calls": true, "streaming": true},
			"limits":   object{"max_context_window_tokens": 200_000, "max_prompt_tokens": 128_000, "max_output_tokens": 16_000},
		},
	}}}))
}
